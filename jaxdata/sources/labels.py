"""Labels and class names, checked in one way for every format."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.sources.names import canonical

# Shape (n,), or (n, k) for several labels an example, where -1 fills up shorter rows.
Labels = npt.NDArray[np.int32]

MAX_CLASSES = 2_000_000


def checked_classes(classes: Iterable[object] | None) -> list[str] | None:
    if classes is None:
        return None
    if isinstance(classes, str | bytes | set | frozenset):
        raise TypeError(f"classes must be a list of names in label order, not {classes!r}")
    names = [canonical(str(name)) for name in classes]
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"classes lists {repeated[0]!r} more than once")
    return names


def checked_labels(
    values: npt.ArrayLike, count: int, classes: list[str] | None, path: object = None
) -> tuple[Labels, list[str]]:
    """`values` as read-only int32, and the classes: those given, or else "0", "1", and so on."""
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim not in (1, 2) or labels.dtype.kind not in "biuf":
        raise DataError(f"labels must be a list of numbers, not {labels.dtype}{labels.shape}", path)
    if len(labels) != count:
        raise DataError(f"there are {count} images but {len(labels)} labels", path)
    limit = MAX_CLASSES if classes is None else len(classes)
    checked = _in_range(labels, 1 - labels.ndim, limit, path)
    checked.flags.writeable = False
    return checked, classes or numbered_classes(int(checked.max(initial=-1)) + 1)


def foreign_labels(labels: Sequence[object]) -> Labels:
    """Another library's labels, each a number or a list. Those mark "unknown" with -1 or -100."""
    arrays = [np.asarray(label) for label in labels]
    for label, array in zip(labels, arrays, strict=True):
        if array.ndim > 1 or (array.size and array.dtype.kind not in "biu"):
            raise ValueError(
                f"labels must be whole numbers, not {label!r:.60}. Encode them first, or name "
                "their column in fields="
            )
    is_ragged = any(array.ndim for array in arrays)
    values = padded([array.ravel().tolist() for array in arrays]) if is_ragged else np.array(arrays)
    return _in_range(values, -(2**31), 2**31, None)


def foreign_label(label: Any) -> Any:
    is_plain = isinstance(label, int | np.integer) and abs(int(label)) < 2**31
    return np.int32(label) if is_plain else foreign_labels([label])[0]


def _in_range(labels: npt.NDArray[Any], lowest: int, limit: int, path: object) -> Labels:
    with np.errstate(invalid="ignore"):
        numbers = labels.astype(np.float64)
        good = (numbers >= lowest) & (numbers < limit) & (numbers == np.floor(numbers))
    if not good.all():
        where = np.argwhere(~good)[0]
        subject = f"example {where[0]}" if len(labels) > 1 else "the example"
        raise DataError(
            f"{subject} has label {labels[tuple(where)]}, "
            f"which is not a whole number from 0 to {limit - 1}",
            path,
        )
    return labels.astype(np.int32)


def numbered_classes(count: int) -> list[str]:
    return [str(label) for label in range(count)]


def padded(rows: Sequence[Sequence[int]]) -> Integers:
    """Lists of labels as one array, with -1 after the shorter ones."""
    width = max(map(len, rows), default=1)
    return np.array([[*row, *[-1] * (width - len(row))] for row in rows], np.int64)
