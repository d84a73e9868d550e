"""What a run reports: `metrics.jsonl`, TensorBoard scalars and a progress bar."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from rich.progress import Progress
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from jaxdata.system import storage


class MetricsLog:
    """Rows after `step` are dropped, since a resumed run writes them again."""

    def __init__(self, workdir: pathlib.Path, step: int) -> None:
        self._workdir, path = workdir, workdir / "metrics.jsonl"
        with self._naming_errors():
            storage.write_text(path, "".join(_rows_up_to(step, path)))
            self._file = path.open("a", buffering=1)
            # SummaryWriter would wait for ever for its thread, once an error had ended that.
            self._board = EventsWriter(str(workdir.absolute() / "events"))
            self._add_event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, results: Mapping[str, float], speeds: Mapping[str, float]) -> None:
        with self._naming_errors():
            # Speeds stay out of the file, so that equal runs write equal files.
            self._file.write(json.dumps({"step": step, **results}) + "\n")
            for name, value in {**results, **speeds}.items():
                self._add_event(step, summary=scalar(name, value))
            self._board.flush()

    def sync(self) -> None:
        with self._naming_errors():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._naming_errors(), self._file:
            self._board.close()

    def _add_event(self, step: int, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"metrics could not be written in {self._workdir}: {error}"
            raise OSError(f"{cause}. The same command resumes") from error


def _rows_up_to(step: int, path: pathlib.Path) -> Iterator[str]:
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            if json.loads(text := line.decode("ascii"))["step"] <= step:
                yield text + "\n"
        except (ValueError, TypeError, KeyError):
            if line.strip() and number < len(lines):  # a kill can cut the last row short
                warnings.warn(f"{path}: left out line {number}, which is damaged", stacklevel=2)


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
