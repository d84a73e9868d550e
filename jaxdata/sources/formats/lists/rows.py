"""A list's rows, held a column at a time: millions of Python objects would take gigabytes."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.sources.names import Names


class UnlabelledError(DataError):
    """Labels were expected of a list that has none."""


class Coded:
    """A column with few distinct cells, which are numbered as they first appear."""

    def __init__(self, cells: Iterable[Any] = ()) -> None:
        self._numbers: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
        self._parts: list[Integers] = []
        self.extend(cells)

    def extend(self, cells: Iterable[Any]) -> None:
        self._parts.append(np.fromiter(map(self._numbers.__getitem__, cells), np.int32))

    @property
    def codes(self) -> Integers:
        self._parts = [np.concatenate(self._parts)]
        return self._parts[0]

    def first_rows(self) -> dict[Any, int]:
        """Each distinct cell, in the order of the codes, and the row that first has it."""
        rows = np.flatnonzero(np.diff(np.maximum.accumulate(self.codes), prepend=-1))
        return dict(zip(self._numbers, rows.tolist(), strict=True))


@dataclasses.dataclass
class Rows:
    file: str
    lines: Integers
    paths: Names
    labels: Coded | None = None  # a tuple of cells, where each class has a column
    label_titles: list[str] = dataclasses.field(default_factory=list)
    cells: dict[Any, Names] = dataclasses.field(default_factory=dict)  # of the fields' columns
    delimiter: str = ","

    def place(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}"

    def error(self, cause: str, row: int, kind: type[DataError] = DataError) -> DataError:
        return kind(cause, self.place(row))
