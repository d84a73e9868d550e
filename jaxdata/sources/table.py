"""The table of a source, which tells each example's store, record and known fields."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxdata.fields.label import Labels
from jaxdata.keys import Integers
from jaxdata.sources.columns import Column, Picked
from jaxdata.sources.reader import Reader


class Part(NamedTuple):
    """The rows of a table that lie in one store.

    Attributes:
        reader: The store's reader.
        values: The fields that need no reading, with a value for each row.
        chosen: Each row's record, or None if row n is record n.
        relabelled: Functions that renumber, in turn, the labels that come with the store's items.
    """

    reader: Reader
    values: Mapping[str, Column] = {}
    chosen: Integers | None = None
    relabelled: tuple[Callable[[Labels], Labels], ...] = ()

    @property
    def size(self) -> int:
        return self.reader.store.count if self.chosen is None else len(self.chosen)

    def records(self, rows: Integers) -> Integers:
        return rows if self.chosen is None else self.chosen[rows]


class Table:
    """The rows of its `parts`, one after another, or those of them that `rows` picks."""

    def __init__(self, parts: Sequence[Part], rows: Integers | None = None) -> None:
        self.parts, self._rows = parts, rows
        self._firsts = np.cumsum([0, *(part.size for part in parts)])

    def __len__(self) -> int:
        return int(self._firsts[-1]) if self._rows is None else len(self._rows)

    def row(self, index: int) -> tuple[Part, int, int]:
        """An example's part, its row in that part, and its record."""
        row = index if self._rows is None else int(self._rows[index])
        number = int(self._firsts.searchsorted(row, "right")) - 1 if len(self.parts) > 1 else 0
        part, row = self.parts[number], row - int(self._firsts[number])
        return part, row, row if part.chosen is None else int(part.chosen[row])

    def by_part(self, indices: Integers) -> Iterator[tuple[Part, Integers, Integers]]:
        """Yields each part that has some of `indices`, their places among those, and its rows."""
        rows = indices if self._rows is None else self._rows[indices]
        if len(self.parts) == 1:
            yield self.parts[0], np.arange(len(rows)), rows
            return
        numbers = self._firsts.searchsorted(rows, "right") - 1
        order = numbers.argsort(kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)[: len(order)]:
            number = numbers[places[0]]
            yield self.parts[number], places, rows[places] - self._firsts[number]

    def by_reader(self, indices: Integers) -> Iterator[tuple[Reader, Integers, Integers]]:
        """`by_part`, with each part's reader and records in place of the part and its rows."""
        return ((p.reader, places, p.records(rows)) for p, places, rows in self.by_part(indices))

    def take(self, indices: Integers) -> Table:
        return Table(self.parts, indices if self._rows is None else self._rows[indices])

    def changed(self, change: Callable[[Part], Part]) -> Table:
        return Table(list(map(change, self.parts)), self._rows)

    def with_values(self, values: Mapping[str, Column]) -> Table:
        """The table with more columns, each of which has a value for every example."""
        if self._rows is None and len(self.parts) == 1:
            return self.changed(lambda part: part._replace(values={**part.values, **values}))
        parts, every = [], []
        for part, places, rows in self.by_part(np.arange(len(self))):
            own = {key: Picked(column, rows) for key, column in part.values.items()}
            own |= {key: Picked(column, places) for key, column in values.items()}
            parts.append(part._replace(values=own, chosen=part.records(rows)))
            every.append(places)
        return Table(parts, np.concatenate(every).argsort()) if parts else self

    @classmethod
    def one_after_another(cls, tables: Sequence[Table]) -> Table:
        parts = [part for table in tables for part in table.parts]
        if all(table._rows is None for table in tables):
            return cls(parts)
        starts = itertools.accumulate((table._firsts[-1] for table in tables), initial=0)
        rows = (np.arange(len(t)) if t._rows is None else t._rows for t in tables)
        return cls(parts, np.concatenate(list(map(np.add, rows, starts))))
