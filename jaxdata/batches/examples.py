"""What transforms get of an example, and what of their results goes in the batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import grain
import numpy as np

from jaxdata import keys
from jaxdata.batches.buffer import BatchBuffer, shared_key
from jaxdata.batches.stacking import Path, as_row, dotted, leaves
from jaxdata.batches.views import View
from jaxdata.errors import DataError
from jaxdata.fields import field_error
from jaxdata.imaging.pixels import with_channels
from jaxdata.keys import Draws
from jaxdata.ops.base import HostOp, Op
from jaxdata.sources.base import Source
from jaxdata.sources.runs import Example
from jaxdata.system.numeric import Values, is_numeric


class ExampleWriter:
    """Declared fields and the label always reach the batch, and so does what transforms set."""

    def __init__(
        self,
        source: Source,
        views: list[View],
        out: BatchBuffer,
        row: int,
        index: int,
        values: Example,
    ) -> None:
        self._source, self._views, self._out, self._row, self._index = (
            source,
            views,
            out,
            row,
            index,
        )
        self._values = values
        self._written: dict[str, tuple[View, Any]] = {}

    def hand_out(self) -> Example:
        """Copies, so that working in place changes neither the source nor other views."""
        given: Example = {"index": np.int64(self._index)}  # NumPy's, like all else in it
        if self._source.names is not None:
            given["name"] = np.str_(self._source.names[self._index])
        for key, value in self._values.items():
            given[key] = (
                copy.deepcopy(value) if isinstance(value, np.ndarray | list | dict) else value
            )
        self._given = given
        return dict(given)

    def take_back(self, view: View, example: Example) -> None:
        """What a view's transforms made of the last `hand_out`, without its image."""
        for key, value in example.items():
            if self._is_written(view, key, value, self._given):
                self._write(view, key, value)

    def finish(self) -> None:
        """Puts its values in the batch."""
        kept = {key: value for key, value in self._values.items() if self._is_declared(key)}
        kept |= {key: value for key, (_, value) in self._written.items()}
        row: dict[Path, Values] = {}
        for key in kept:
            is_wanted = self._is_declared(key) or _declares(self._written[key][0], key)
            for path, value in leaves((key,), kept[key]):
                try:
                    if is_wanted or _is_numbers(value):
                        row[path] = as_row(value, self._declared_type(key))
                    else:
                        self._out.left_out.add(dotted(path))
                except DataError as error:
                    raise field_error(
                        dotted(path), error, self._source.locate(self._index)
                    ) from None
        if row:
            self._out.examples[self._row] = self._index, row

    def _is_declared(self, key: str) -> bool:
        return key == "label" or key in self._source.fields

    def _declared_type(self, key: str) -> np.dtype[Any] | None:
        return self._source.fields[key].dtype if key in self._source.fields else None

    def _is_written(self, view: View, key: str, value: Any, given: Example) -> bool:
        if key not in given:
            return True
        if key in ("index", "mask"):
            return not np.array_equal(value, (given | self._values)[key])
        if key == "name" and key not in self._values and not _declares(view, key):
            return not _is_same(value, given[key])
        if self._is_declared(key):
            return len(self._views) == 1 or not _is_same(value, self._values[key])
        return value is not given[key] or _declares(view, key)

    def _write(self, view: View, key: str, value: Any) -> None:
        if key in ("index", "mask") or any(key == other.name for other in self._views):
            raise ValueError(
                f"a transform sets {key!r}, but a batch has its own {key!r}; use another key"
            )
        if key in self._source.fields:
            self._out.claim(key, view.name)
        if key in self._written and not _is_same(value, self._written[key][1]):
            raise shared_key(key, self._written[key][0].name, view.name)
        self._written[key] = view, value


def run_step(op: Any, example: Example, draws: Draws) -> Example:
    if isinstance(op, HostOp):
        example["image"] = op.apply(example["image"], draws)
        return example
    before = dict(example)
    try:
        if isinstance(op, grain.transforms.RandomMap):
            key = keys.below(draws, 2**53).astype(np.uint64)
            result = op.random_map(example, np.random.Generator(np.random.Philox(key=key)))
        else:
            result = op.map(example)
    except StopIteration as error:  # which would end the epoch
        raise RuntimeError(f"{type(op).__name__} raised StopIteration") from error
    if "image" in before and not (isinstance(result, dict) and "image" in result):
        raise TypeError(f"{type(op).__name__} must return a dict that has an 'image'")
    # A transform may give one array again, with other values, before this one is in the batch.
    example = {
        key: value.copy()
        if isinstance(value, np.ndarray) and value is not before.get(key)
        else value
        for key, value in result.items()
    }
    if "image" in example:
        example["image"] = with_channels(np.asarray(example["image"]))
    return example


def _declares(view: View, key: str) -> bool:
    return any(isinstance(op, Op) and op.writes == key for op in view.transforms)


def _is_numbers(value: Any) -> bool:
    """Numbers that fit no array count too, so that they are refused."""
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return isinstance(value, int) or is_numeric(np.asarray(value).dtype)


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_is_same(first[k], second[k]) for k in first)
    first, second = np.asarray(first), np.asarray(second)
    has_nans = first.dtype.kind == second.dtype.kind == "f"
    return first.dtype.kind == second.dtype.kind and np.array_equal(first, second, has_nans)
