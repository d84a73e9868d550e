"""What a run reports: `metrics.jsonl`, TensorBoard scalars and a progress bar."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import time
from collections.abc import Mapping

import tensorboardX
from rich.progress import Progress

from jaxdata.system import storage


class MetricsLog:
    """Rows after `step` are dropped, since a resumed run writes them again."""

    def __init__(self, workdir: pathlib.Path, step: int) -> None:
        path, kept = workdir / "metrics.jsonl", []
        for line in path.read_text().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):  # a kill can cut the last row short
                if json.loads(line)["step"] <= step:
                    kept.append(line + "\n")
        storage.write_text(path, "".join(kept))
        self._file = path.open("a", buffering=1)
        self._board = tensorboardX.SummaryWriter(str(workdir), purge_step=step + 1, flush_secs=10)

    def write(self, step: int, results: Mapping[str, float], speeds: Mapping[str, float]) -> None:
        # Speeds stay out of the file, so that equal runs write equal files.
        self._file.write(json.dumps({"step": step, **results}) + "\n")
        for name, value in {**results, **speeds}.items():
            self._board.add_scalar(name, value, step)

    def sync(self) -> None:
        os.fsync(self._file.fileno())
        self._board.flush()

    def close(self) -> None:
        self._file.close()
        self._board.close()


class Meter:
    """Shows images/s and the share of time spent waiting for input, since the last `restart`."""

    def __init__(self, display: Progress, step: int, steps: int, batch_size: int) -> None:
        self._display, self._batch_size = display, batch_size
        self._task = display.add_task("Training", completed=step, total=steps, note="")
        self.speeds: dict[str, float] = {}
        self.restart()

    def restart(self) -> None:
        self._start, self._steps, self._waited = time.perf_counter(), 0, 0.0

    def count_step(self, waited: float) -> None:
        self._steps, self._waited = self._steps + 1, self._waited + waited
        elapsed = time.perf_counter() - self._start
        rate, share = self._steps * self._batch_size / elapsed, self._waited / elapsed
        self.speeds = {"images_per_second": rate, "input_wait": share}
        self._display.update(self._task, advance=1, note=self.summary())

    def summary(self) -> str:
        return "{images_per_second:,.0f} images/s, {input_wait:.0%} input wait".format(
            **self.speeds
        )


def describe_evaluation(results: Mapping[str, float]) -> str:
    return (
        "top-1 {eval_accuracy:.2%}, top-5 {eval_accuracy_top5:.2%}, loss {eval_loss:.3f} "
        "on {eval_examples:,} examples"
    ).format(**results)
