"""Progress bars, on standard error."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")


def bar(*, show: bool = True) -> progress.Progress:
    """A progress display, whose tasks need a `note` field. No text is read as markup."""
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        redirect_stdout=Console().is_terminal,
        refresh_per_second=2,
        disable=not show,
    )


def track(items: Iterable[T], description: str, total: int, *, show: bool = True) -> Iterator[T]:
    with bar(show=show) as display:
        task = display.add_task(description, total=total, note="")
        for item in items:
            yield item
            display.advance(task)
