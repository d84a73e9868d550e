"""Stacks the values that transforms give for each example, with nothing lost or changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import field_error
from jaxdata.system.numeric import Values, as_array, common_type, fitted

Batch = dict[str, Any]
Path = tuple[Any, ...]  # of a value in nested dicts


def leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    """Each value in nested dicts, with its path."""
    if hasattr(value, "items"):
        for key, inner in value.items():
            yield from leaves((*path, key), inner)
    else:
        yield path, value


def nested(values: Mapping[Path, Any]) -> Batch:
    """The inverse of `leaves`."""
    tree: Batch = {}
    for (*outer, last), value in values.items():
        branch = tree
        for key in outer:
            branch = branch.setdefault(key, {})
        branch[last] = value
    return tree


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def as_row(value: Any, declared: np.dtype[Any] | None) -> Values:
    """One example's value as an array.

    Arrays keep their type. Plain numbers take the `declared` one, or else JAX's default.
    """
    if isinstance(value, str):
        return np.array(value, object)
    if isinstance(value, np.int32 | np.float32):  # as most labels are
        return np.asarray(value)
    array = as_array(value)
    if declared is None:
        is_plain = array.dtype.kind in "if" and not isinstance(value, np.ndarray)
        return as_array(array.tolist()) if is_plain and array.size else array
    keeps_own = hasattr(value, "__array__") or declared.hasobject
    return (
        array
        if keeps_own or (array.dtype.kind == "f" and declared.kind in "biu")
        else fitted(value, declared)
    )


def stack_examples(
    examples: Sequence[tuple[int, Mapping[Path, Values]]], rows: int, locate: Callable[[int], str]
) -> Batch:
    """The examples' values, stacked into arrays of `rows` rows.

    `examples` has the example's index and its values, for each row that has any.
    """
    arrays = {}
    for path in dict.fromkeys(path for _, values in examples for path in values):
        present = [(index, values[path]) for index, values in examples if path in values]
        if len(present) < rows:
            raise DataError(
                f"only {len(present)} of a batch's {rows} rows have {dotted(path)!r}. If the "
                "source holds it, name it in the source's fields=, or else set it for every example"
            )
        try:
            arrays[path] = _stack(present, locate)
        except DataError as error:
            raise field_error(dotted(path), error) from None
    return nested(arrays)


def _stack(rows: list[tuple[int, Values]], locate: Callable[[int], str]) -> Values:
    first_index, first = rows[0]
    for index, value in rows:
        if value.shape != first.shape or value.dtype.hasobject != first.dtype.hasobject:
            kinds = ["text" if v.dtype.hasobject else f"of shape {v.shape}" for v in (first, value)]
            raise DataError(
                f"it is {kinds[0]} for {locate(first_index)}, but {kinds[1]} for {locate(index)}. "
                "Give every example the same shape"
            )
    dtype = common_type({value.dtype for _, value in rows})
    values = [value if value.dtype == dtype else fitted(value, dtype) for _, value in rows]
    return np.stack(values) if dtype.hasobject else np.array(values)  # np.array is faster
