"""Labels and class names, with one parser for every format."""

from __future__ import annotations

import array
import collections
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.system.texts import canonical

# Class numbers in int32: of shape (n,), or (n, k) for several an example, where -1 fills up shorter
# rows. Or float32 of shape (n, classes): one-hot or multi-hot vectors.
Labels = npt.NDArray[Any]

USUAL_COLUMNS = ("label", "labels", "fine_label", "cls", "target")
MAX_CLASSES, _MAX_IN_A_ROW = 2_000_000, 0xFFFF
UNREADABLE = -(2**31)  # stands for the label of an example that has no usable one

_NUMBER = re.compile(r"(\+?[0-9]{1,15}|-1)(\.0*)?")
_AT_ONCE = 1 << 16


class Tokens:
    """Labels as they are stored. Each distinct value is held once, so memory follows the data.

    Attributes:
        vocabulary: Each value's code. None is a missing label, and a tuple holds an error.
        codes: The codes of all examples' labels, one after another.
        counts: How many labels each example has. It is empty while each has exactly one.
        are_text: Whether the labels are cells of text, in which "7" is a number.
    """

    def __init__(self, labels: Iterable[Any] = (), are_text: bool = False) -> None:
        self.vocabulary: dict[Any, int] = {}
        self.codes, self.counts, self.are_text = array.array("i"), array.array("H"), are_text
        for label in labels:
            self.add(label)

    def __len__(self) -> int:
        return len(self.counts or self.codes)

    def add(self, label: Any) -> None:
        """Adds one example's label, or its list of labels."""
        label = label.tolist() if isinstance(label, np.ndarray | np.generic) else label
        row = label if isinstance(label, list | tuple) else [label]
        if len(row) > _MAX_IN_A_ROW:
            raise DataError(f"it has more than the limit of {_MAX_IN_A_ROW:,} labels")
        if self.counts or len(row) != 1:
            self.counts = self.counts or array.array("H", [1]) * len(self.codes)
            self.counts.append(len(row))
        self.codes.extend(self._code(_token(value)) for value in row)

    def _code(self, token: Any) -> int:
        return self.vocabulary.setdefault(token, len(self.vocabulary))

    def extend(self, vocabulary: Iterable[Any], codes: Any, counts: Any) -> None:
        """Adds the examples of another `Tokens`, from its three attributes."""
        own = [self._code(tuple(one) if isinstance(one, list) else one) for one in vocabulary]
        if len(self.vocabulary) > MAX_CLASSES:
            raise DataError(f"its labels have more than the limit of {MAX_CLASSES:,} values")
        codes, counts = np.frombuffer(codes, np.int32), np.frombuffer(counts, np.uint16)
        if self.counts or len(counts):
            self.counts = self.counts or array.array("H", [1]) * len(self.codes)
            self.counts.frombytes((counts if len(counts) else np.ones_like(codes, "H")).tobytes())
        self.codes.frombytes(np.array(own, np.int32)[codes].tobytes())

    def first_row(self, code: int) -> int:
        """The first example that has the value with this code."""
        place = self.codes.index(code)
        return int(np.cumsum(self.counts).searchsorted(place, "right")) if self.counts else place

    @property
    def has_names(self) -> bool:
        return any(isinstance(token, str) for token in self.vocabulary)

    def rows(self, values: Labels) -> Labels:
        """Each example's labels, given the label of each code in `values`. -1 pads short rows."""
        codes, counts = np.asarray(self.codes), np.asarray(self.counts)
        if not len(counts):
            return values[codes]
        rows = np.full((len(counts), max(counts.max(), 2)), -1, values.dtype)
        at = 0
        for start in range(0, len(rows), _AT_ONCE):
            is_set = np.arange(rows.shape[1]) < counts[start : start + _AT_ONCE, None]
            own = codes[at : (at := at + int(is_set.sum()))]
            rows[start : start + _AT_ONCE][is_set] = values[own]
        return rows


def _token(value: Any) -> Any:
    """A stored label as a key of the vocabulary."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            return (f"its label {value!r:.60} is not UTF-8; write the labels again in that",)
    if isinstance(value, float | bool):
        return int(value) if value % 1 == 0 else None if math.isnan(value) else value
    if isinstance(value, int | str | None):
        return value
    return (f"its label {value!r:.60} is no class. Pass another label_column, or use fields=",)


class Faults(Mapping[int, str]):
    """Why each example without a usable label has none, by the example's index."""

    def __init__(self, codes: Integers, causes: Mapping[int, str]) -> None:
        self._codes, self._causes = codes, causes

    def __getitem__(self, index: int) -> str:
        return self._causes[int(self._codes[index])]

    def __iter__(self) -> Iterator[int]:
        return map(int, np.flatnonzero(self._codes >= 0))

    def __len__(self) -> int:
        return int(np.count_nonzero(self._codes >= 0))

    def __bool__(self) -> bool:
        return bool(self._causes)


class Parsed(NamedTuple):
    labels: Labels | None
    classes: list[str] | None
    faults: Mapping[int, str] = {}


def parse(
    tokens: Tokens, classes: list[str] | None, first_label: int, locate: Callable[[int], str]
) -> Parsed:
    """The labels, classes and faults in stored numbers, names, lists of either, or vectors.

    There are no labels if all are missing or -1. `locate` names an example for errors.
    """

    def error(cause: str, code: int) -> DataError:
        return DataError(cause, locate(tokens.first_row(code)))

    vocabulary, causes = list(tokens.vocabulary), {}
    numbers = [_number(token, tokens.are_text) for token in vocabulary]
    for code, (token, number) in enumerate(zip(vocabulary, numbers, strict=True)):
        if isinstance(token, tuple):
            raise error(token[0], code)
        is_unknown = number is not None and number < 0 and not tokens.counts
        if token is None or (is_unknown and str(token) not in (classes or ())):
            causes[code] = "it has no label" if token is None else f"its label is {token}"
    if len(causes) == len(vocabulary) and not tokens.counts:  # as in test splits
        return Parsed(None, None)
    present = {code: token for code, token in enumerate(vocabulary) if code not in causes}
    values = np.full(len(vocabulary), UNREADABLE, np.int32)
    if are_names := _are_names(tokens, present, numbers, classes):
        classes, values[list(present)] = _numbered(present, classes, error)
    else:
        limit = first_label + (len(classes) if classes else MAX_CLASSES)
        for code, token in present.items():
            if (number := numbers[code]) is None:
                causes[code] = _no_number(token)
            elif first_label <= number < limit or (number == -1 and not first_label):
                values[code] = number - first_label
            else:
                hint = ". If they count from 1, pass first_label=1"
                hint *= number == limit and not first_label
                cause = f"it has label {token}, which is out of range: not from {first_label} to"
                raise error(f"{cause} {limit - 1}{hint}", code)
    labels, faults = tokens.rows(values), _faults(tokens, causes, locate)
    if not are_names and labels.ndim == 2 and values.max(initial=0) <= 1:
        is_sound = (labels != UNREADABLE).all(axis=1)
        if _are_vectors(labels[is_sound], classes, locate(0)):
            return Parsed(*checked_labels(labels * is_sound[:, None], len(labels), classes), faults)
    if are_names and labels.shape[1:] == (len(classes or ()),) == (2,) and labels.min() >= 0:
        labels = np.pad(labels, [(0, 0), (0, 1)], constant_values=-1)  # or they pass for vectors
    labels.flags.writeable = False
    return Parsed(labels, classes or numbered_classes(count_classes(labels)), faults)


def _number(token: Any, is_text: bool) -> int | None:
    if is_text and isinstance(token, str) and (match := _NUMBER.fullmatch(token)):
        return int(match[1])
    return token if isinstance(token, int) else None


def _no_number(token: Any) -> str:
    return (
        f"label {token!r:.60} is not a whole number from 0, so it is no class. If labels are "
        "names, pass classes=; if they are measurements, name their column in fields="
    )


def _are_names(
    tokens: Tokens, present: dict[int, Any], numbers: list[int | None], classes: list[str] | None
) -> bool:
    """Whether the stored labels are class names, and not class numbers."""
    known, texts = set(classes or ()), {code: canonical(str(t)) for code, t in present.items()}
    names = [code for code in present if numbers[code] is None and isinstance(present[code], str)]
    if known.issuperset(texts.values()):  # such as 7, beside cat and dog
        if are_numbered(classes or []):  # which only says how many there are
            return bool(names)
        largest = max((numbers[code] or 0 for code in present), default=0)
        return bool(tokens.are_text or names or largest > len(known))  # numbers may count from 1
    if tokens.are_text:
        are_numeric = len(names) < len(present) or all(
            re.match(r"[-+]?\d", t) for t in texts.values()
        )
        return not are_numeric or any(texts[code] in known for code in names)
    is_name = np.isin(np.arange(len(numbers)), names)
    is_present = np.isin(np.arange(len(numbers)), list(present))
    codes = np.asarray(tokens.codes)
    return bool(names) and 2 * is_name[codes].sum() > is_present[codes].sum()


def _numbered(
    tokens: dict[int, Any], classes: list[str] | None, error: Callable[[str, int], DataError]
) -> tuple[list[str], list[int]]:
    """The classes, and the number of each of the names in `tokens`."""
    names = {code: canonical(str(token)) for code, token in tokens.items()}
    spellings: dict[str, str] = {}
    for code, name in names.items() if not classes else ():
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, name)) != name:
            cause = f"classes {other!r} and {name!r} differ only in letter case or form"
            raise error(f"{cause}. Spell them alike, or list both in classes=", code)
    classes = classes or in_label_order(sorted(set(names.values())))
    numbers = {name: number for number, name in enumerate(classes)}
    for code, name in names.items():
        if name not in numbers:
            raise error(f"its class {name!r} is not among the classes given", code)
    return classes, [numbers[name] for name in names.values()]


def _faults(
    tokens: Tokens, causes: dict[int, str], locate: Callable[[int], str]
) -> Mapping[int, str]:
    """The examples with a code in `causes`. It raises if most have one, except in text."""
    if not causes:
        return {}
    marks = np.full(len(tokens.vocabulary), -1, np.int32)
    marks[list(causes)] = list(causes)
    codes = tokens.rows(marks)
    faults = Faults(codes if codes.ndim == 1 else codes.max(axis=1), causes)
    if 2 * len(faults) > len(tokens) and not tokens.are_text:
        cause = f"{faults[first := next(iter(faults))]}, and most examples have none"
        raise DataError(f"{cause}. Pass labeled=False", locate(first))
    return faults


def checked_classes(classes: Iterable[object] | None) -> list[str] | None:
    """A user's `classes=` as distinct names in canonical form."""
    if classes is None:
        return None
    if isinstance(classes, str | bytes | set | frozenset):
        raise TypeError(f"classes must be a list of names in label order, not {classes!r}")
    names = [canonical(str(name)) for name in classes]
    if repeated := repeated_classes(names):
        raise ValueError(f"classes lists {repeated[0]!r} more than once")
    return names


def in_label_order(names: Sequence[str]) -> list[str]:
    """Sorted class names in label order: the names 0 to n - 1 go by their numbers."""
    are_numbers = all(name.isascii() and name.isdecimal() for name in names)
    is_range = are_numbers and sorted(map(int, names)) == list(range(len(names)))
    return sorted(names, key=int) if is_range else list(names)


def repeated_classes(classes: list[str]) -> list[str]:
    return [name for name, count in collections.Counter(classes).items() if count > 1]


def checked_labels(
    values: npt.ArrayLike, count: int, classes: list[str] | None, path: object = None
) -> tuple[Labels, list[str]]:
    """`values` as read-only `Labels`, and the classes: those given, or else "0", "1", and so on."""
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim not in (1, 2) or labels.dtype.kind not in "biuf":
        raise DataError(f"labels must be a list of numbers, not {labels.dtype}{labels.shape}", path)
    if len(labels) != count:
        raise DataError(f"there are {count} images but {len(labels)} labels", path)
    if _are_vectors(labels, classes, path):
        checked, width = labels.astype(np.float32), labels.shape[1]
        classes = classes if classes and len(classes) == width else numbered_classes(width)
    else:
        limit = MAX_CLASSES if classes is None else len(classes)
        checked = _in_range(labels, 1 - labels.ndim, limit, path)
    checked.flags.writeable = False
    return checked, classes or numbered_classes(count_classes(checked))


def _are_vectors(labels: Labels, classes: list[str] | None, path: object = None) -> bool:
    """Whether labels are one-hot or multi-hot vectors, and not lists of class numbers.

    Rows of only 0 and 1 are vectors, unless `classes` says otherwise.
    """
    if labels.ndim != 2 or labels.shape[1] < 2 or not np.isin(labels, (-1, 0, 1)).all():
        return False
    is_filler, width = labels == -1, labels.shape[1]
    # Version 1 packs of such rows name their classes "0" and "1".
    if not is_filler.any() and (classes is None or len(classes) == width or classes == ["0", "1"]):
        return True
    # A list of the classes 0 and 1 has two at most, and its -1 at the end.
    if is_filler[:, 2:].all() and (is_filler[:, 0] <= is_filler[:, 1]).all():
        return False
    if is_filler.any():
        cause = "rows of -1, 0 and 1. Make each -1 a 0 or a 1, or name them in fields="
    else:
        cause = f"rows of {width} zeros and ones, but there are {len(classes or ())} classes"
    raise DataError(f"the labels are {cause}", path)


def count_classes(labels: Labels) -> int:
    return labels.shape[1] if labels.dtype.kind == "f" else int(labels.max(initial=-1)) + 1


def class_sizes(labels: Labels, count: int) -> Integers:
    """How many examples each class has."""
    numbers = labels.nonzero()[1] if labels.dtype.kind == "f" else labels[labels >= 0]
    return np.bincount(numbers, minlength=count)


def first_labels(labels: Labels) -> Labels:
    """Each example's first class, or -1 if it has none."""
    if labels.dtype.kind == "f":
        return np.where(labels.any(axis=1), labels.argmax(axis=1), -1).astype(np.int32)
    return labels if labels.ndim == 1 else labels[:, 0]


def only_labels(labels: Labels | None) -> Labels | None:
    """Each example's class if each has exactly one, and else None."""
    if labels is None or labels.ndim == 1:
        return labels
    is_one_hot = labels.dtype.kind == "f" and (labels.sum(axis=1) == 1).all()
    return first_labels(labels) if is_one_hot else None


def look_like_vectors(labels: Sequence[object], classes: list[str] | None) -> bool:
    """Whether some of another library's labels are one-hot or multi-hot vectors."""
    arrays = [np.asarray(label) for label in labels]
    return len({array.shape for array in arrays}) == 1 and _are_vectors(np.array(arrays), classes)


def foreign_labels(labels: Sequence[object], as_vectors: bool) -> Labels:
    """Another library's labels, each a number or a list, as `Labels`.

    Negative numbers are kept, since libraries mark an unknown class with -1 or -100.
    """
    arrays = [np.asarray(label) for label in labels]
    if as_vectors:
        if not look_like_vectors(arrays, None):
            raise DataError("its label is not a row of zeros and ones, as the others are")
        return np.array(arrays, np.float32)
    for label, one in zip(labels, arrays, strict=True):
        if one.ndim > 1 or (one.size and one.dtype.kind not in "biu"):
            raise ValueError(
                f"labels must be whole numbers, not {label!r:.60}. If they are names, pass "
                "classes= to jd.ExternalSource; otherwise name their column in fields="
            )
    is_ragged = any(array.ndim for array in arrays)
    values = padded([array.ravel().tolist() for array in arrays]) if is_ragged else np.array(arrays)
    return _in_range(values, -(2**31), 2**31, None)


def _in_range(labels: npt.NDArray[Any], lowest: int, limit: int, path: object) -> Labels:
    """`labels` as int32. It raises unless all are whole, from `lowest` and below `limit`."""
    if labels.dtype.kind in "iu" and labels.size and lowest <= labels.min() <= labels.max() < limit:
        return labels.astype(np.int32)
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


def are_numbered(classes: list[str] | None) -> bool:
    """Whether classes have no names but their numbers."""
    return classes == numbered_classes(len(classes or ()))


def padded(rows: Sequence[Sequence[int]]) -> Integers:
    """Lists of labels as one array, with -1 after the shorter ones."""
    width = max(map(len, rows), default=1) or 1
    return np.array([[*row, *[-1] * (width - len(row))] for row in rows], np.int64)
