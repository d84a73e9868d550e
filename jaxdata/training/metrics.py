"""What a run reports: `metrics.jsonl`, TensorBoard scalars and a progress bar."""

from __future__ import annotations

import contextlib
import json
import math
import os
import pathlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

from rich.progress import Progress
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from jaxdata.system import storage


class MetricsLog:
    """Writes a run's metrics to `metrics.jsonl` and for TensorBoard.

    A resumed run writes the rows after `step` again, so the old ones move to another file.
    """

    def __init__(self, workdir: pathlib.Path, step: int) -> None:
        self._workdir, path = workdir, workdir / "metrics.jsonl"
        with self._naming_errors():
            _set_aside_after(step, path)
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


def _set_aside_after(step: int, path: pathlib.Path) -> None:
    """Moves the rows after `step`, and any damaged rows, to another file."""
    kept, others = list[bytes](), list[bytes]()
    for line in path.read_bytes().splitlines() if path.exists() else ():
        (kept if _step_of(line) <= step else others).append(line + b"\n")
    if others:
        with path.with_name("metrics-set-aside.jsonl").open("ab") as file:
            file.writelines(others)
    with storage.replacing(path) as partial:
        partial.write_bytes(b"".join(kept))


def _step_of(line: bytes) -> float:
    with contextlib.suppress(ValueError, TypeError, KeyError):
        return float(json.loads(line.decode("ascii"))["step"])
    return math.inf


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
