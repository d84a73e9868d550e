"""Reads one column, or the images' sizes, of all examples, and keeps that in the cache folder."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import ChangedError, DataError
from jaxdata.fields import Array, Field, Inferred, Text
from jaxdata.fields.declaration import look_up
from jaxdata.fields.plain import plain_value
from jaxdata.fields.stored import PictureField
from jaxdata.imaging.decode import upright_size
from jaxdata.keys import Integers
from jaxdata.sources.columns import gathered, no_such_column, take
from jaxdata.sources.fetches import checked
from jaxdata.sources.reader import Reader
from jaxdata.sources.store import IMAGE, AsList, Item, Store, columns_of
from jaxdata.sources.table import Table
from jaxdata.system import progress, resources
from jaxdata.system.numeric import Values, exact_array, fitted, is_numeric
from jaxdata.system.secrets import holds_signature
from jaxdata.system.threads import parallel_map

_CHUNK = 4096  # records in one entry of the cache, where they are not in shards
_SHOWN_FROM = 20_000  # examples, from which a scan shows a progress bar
_REMOTE_THREADS = 32
_STRETCH, _MOST_STRETCHES = 1 << 20, 10

_Pieces = list[tuple[Integers, Values]]  # some examples' places, and their values


def column(
    table: Table, name: Any, columns: Sequence[str], threads: int | None, kind: Field | None = None
) -> Values:
    """The values of `Source.column`. A declared field wins over a stored column of its name.

    With a `kind`, a stored column is read as a field of that kind would read it.
    """
    pieces: _Pieces = []
    for part, places, rows in table.by_part(np.arange(len(table))):
        reader, records = part.reader, part.records(rows)
        if name in part.values:
            pieces.append((places, take(part.values[name], rows)))
        elif (field := reader.fields.get(name)) is not None:
            convert = functools.partial(_converted, field)
            wanted = _Wanted(
                columns_of([field]), convert, (type(field).__name__, vars(field)), name
            )
            pieces += _scan(reader, places, records, wanted, threads)
        elif reader.sheet and reader.sheet.has(name):
            read = functools.partial(reader.sheet.values, name, kind)
            values = _cached(reader, reader.sheet.key, (name, type(kind).__name__), read)
            pieces.append((places, values[records]))
        elif reader.store.may_have(name):
            own = columns_of([(kind or Inferred(name)).changed(column=name)])
            as_list = isinstance(own[0], AsList)
            wanted = _Wanted(own, lambda item: plain_value(item.get(name)), as_list, name)
            pieces += _scan(reader, places, records, wanted, threads)
        else:
            raise no_such_column(name, columns, reader.origin.path)
    if not ((values := _joined(pieces)).dtype.hasobject and all(one is None for one in values)):
        return values
    if name not in columns:
        raise no_such_column(name, columns)
    return np.full(len(values), np.nan)


def _converted(field: Field, item: Item) -> Any:
    if isinstance(field, PictureField):
        raise TypeError("a field of pictures has no column of values")
    stored = look_up(item, field.column)
    with contextlib.suppress(DataError):  # it is raised where the example is read
        return field.convert(stored)
    return plain_value(stored) if isinstance(field, Array | Text) else None


def sizes(table: Table, threads: int | None) -> Values:
    return np.concatenate([np.empty((0, 2), np.int32), *sizes_in_stretches(table, threads)])


def sizes_in_stretches(table: Table, threads: int | None) -> Iterator[Values]:
    """Yields the images' sizes a stretch at a time, since a scan takes memory for each example."""
    step = max(_STRETCH, -(-len(table) // _MOST_STRETCHES))
    starts = range(0, len(table), step)
    for start in progress.track(starts, "Reading sizes", len(starts), show=len(starts) > 1):
        indices = np.arange(start, min(start + step, len(table)))
        yield _sizes(table, indices, "sizes" if len(starts) == 1 else None, threads)


def _sizes(table: Table, indices: Integers, title: str | None, threads: int | None) -> Values:
    def size(reader: Reader, item: Item) -> tuple[int, int]:
        assert reader.decoding is not None
        is_file = isinstance(image := item[IMAGE], bytes | memoryview)
        if known := is_file and upright_size(bytes(image), reader.decoding.exif):
            return known
        return (picture := reader.store.open(image, reader.decoding)).height, picture.width

    result = np.zeros((len(indices), 2), np.int32)
    for reader, places, records in table.by_reader(indices):
        if (stack := reader.store.stack(records[:1])) is not None:
            result[places] = stack.size
            continue
        wanted = _Wanted([IMAGE], functools.partial(size, reader), reader.decoding, title, (0, 0))
        for own, values in _scan(reader, places, records, wanted, threads):
            result[own] = values
    return result


class _Wanted(NamedTuple):
    """What a scan takes from each record."""

    columns: list[Any]
    value: Callable[[Item], Any]  # it may raise `DataError`
    settings: object  # all else that the values depend on
    title: str | None  # of its progress bar, if it has one
    lacking: Any = None  # stands for the value of a record that is unreadable


def _request(store: Store, wanted: _Wanted, records: Integers) -> list[Any]:
    """Reads one request, and returns each record's value or `DataError`.

    A remote request with an error is made once more, since a wrong reply can look like damage.
    """

    def value(item: Item | DataError) -> Any:
        try:
            return wanted.value(checked(item))
        except ChangedError:
            raise
        except DataError as error:
            return error.at(None)

    values = list(map(value, store.read(records, wanted.columns, True)))
    failed = [
        record for record, own in zip(records, values, strict=True) if isinstance(own, DataError)
    ]
    for record in failed:
        store.check_unchanged(int(record))
    is_sure = store.is_local or not failed
    return values if is_sure else list(map(value, store.read(records, wanted.columns, True)))


def _scan(
    reader: Reader, places: Integers, records: Integers, wanted: _Wanted, threads: int | None
) -> Iterator[tuple[Integers, Values]]:
    """Yields the records' places and values, a shard or a chunk of files at a time."""
    store, order = reader.store, records.argsort(kind="stable")
    edges = store.file_edges
    edges = np.append(np.arange(0, store.count, _CHUNK), store.count) if edges is None else edges
    cuts = itertools.pairwise(records[order].searchsorted(edges).tolist())
    chunks = [(n, order[a:b]) for n, (a, b) in enumerate(cuts) if a < b]
    is_quick = store.is_local or store.is_foreign
    threads = threads or (resources.cores() if is_quick else _REMOTE_THREADS)

    def read(whole: Integers, failures: list[int]) -> list[Any]:
        requests, values = store.requests(whole, True), dict[int, Any]()
        request = functools.partial(_request, store, wanted)
        at_once = min(threads // len(chunks), len(requests))
        results = (
            parallel_map(request, requests, at_once) if at_once > 1 else map(request, requests)
        )
        for own, result in zip(requests, results, strict=True):
            values.update(zip(own.tolist(), result, strict=True))
        failures += [record for record, value in values.items() if isinstance(value, DataError)]
        values.update(dict.fromkeys(failures, wanted.lacking))
        return [values[record] for record in whole.tolist()]

    def chunk(found: tuple[int, Integers]) -> tuple[Integers, Values]:
        number, chosen = found
        whole, own = np.arange(edges[number], edges[number + 1]), records[chosen]
        stamps, failures = [store.stamp(whole, name) for name in wanted.columns], list[int]()
        whole = whole if all(stamps) else np.unique(own)  # if nothing is kept, no more is read
        key = (stamps, wanted.settings) if all(stamps) else None
        is_sure = store.is_local or store.is_checked
        values = _cached(
            reader,
            key,
            wanted.columns,
            lambda: read(whole, failures),
            lambda: is_sure or not failures,
        )
        return places[chosen], values[whole.searchsorted(own)]

    with contextlib.closing(parallel_map(chunk, chunks, threads)) as results:
        shows = bool(wanted.title) and len(records) >= _SHOWN_FROM
        yield from progress.track(results, f"Reading {wanted.title}", len(chunks), show=shows)


def _cached(
    reader: Reader,
    key: object,
    name: Any,
    read: Callable[[], Sequence[Any]],
    may_keep: Callable[[], bool] = lambda: True,
) -> Values:
    """Values from the cache folder, or else from `read`, which are then kept there.

    Numbers are kept as their bytes, and anything else as JSON, if it has that form. Without a
    `key`, nothing is kept, and signed addresses never are.
    """
    disk, key = reader.origin.disk, key and (key, name)
    if key and (entry := disk.get("columns", key)):
        (dtype, shape), (data,) = entry
        if dtype is None:
            return gathered(json.loads(bytes(data)))
        return np.frombuffer(data, dtype).reshape(shape)
    values = _as_array(read())
    key = key if may_keep() else None
    with contextlib.suppress(TypeError):
        is_plain = not values.dtype.hasobject
        stored = values.tobytes() if is_plain else json.dumps(values.tolist()).encode()
        key = key if is_plain or not holds_signature(stored) else None
        disk.put("columns", key, [values.dtype.name if is_plain else None, values.shape], [stored])
    return values


def _as_array(values: Sequence[Any]) -> Values:
    """The values as numbers of one shape, with NaN for missing ones, or else as objects."""
    present = [value for value in values if value is not None]
    with contextlib.suppress(ValueError):  # their shapes differ
        is_plain = present and not any(map(_has_text, present))
        if is_plain and is_numeric((array := exact_array(present)).dtype):
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
            is_exact = array.dtype.kind not in "iu" or np.abs(array).max(initial=0) < 2**53
            if is_exact or len(present) == len(values):
                return _with_gaps(array, np.array([value is not None for value in values]))
    return gathered([v.tolist() if isinstance(v, np.ndarray) else v for v in values])


def _has_text(value: Any) -> bool:
    """Whether a value holds text, which NumPy would pad to the length of the longest."""
    return any(map(_has_text, value)) if isinstance(value, list) else isinstance(value, str | bytes)


def _with_gaps(array: Values, is_present: Values) -> Values:
    if is_present.all():
        return array
    full = np.full((len(is_present), *array.shape[1:]), np.nan)
    full[is_present] = array
    return full


def _joined(pieces: _Pieces) -> Values:
    if not pieces:
        return np.empty(0)
    places, parts = zip(*pieces, strict=True)
    order = np.concatenate(places).argsort(kind="stable")
    if len({(part.shape[1:], part.dtype.kind) for part in parts}) == 1:
        return np.concatenate(parts)[order]
    # Some shards lack the column, or have lists of another length.
    every = (_with_none(part) for part in parts)
    return _as_array(list(itertools.chain.from_iterable(every)))[order]


def _with_none(part: Values) -> list[Any]:
    """An array as Python values, with None for NaN. Integers that became floats are restored."""
    if part.dtype.kind != "f" or not part.size:
        return list(part.tolist())
    is_gap: Any = np.isnan(part.reshape(len(part), -1)).all(axis=1)
    if is_gap.any() and not (np.nan_to_num(part) % 1).any() and np.isfinite(part[~is_gap]).all():
        part = np.nan_to_num(part).astype(np.int64)
    return [None if gap else value for gap, value in zip(is_gap, part.tolist(), strict=True)]


def as_stored(values: Values, kind: Field) -> Any:
    """A column as `kind` takes it: None in its gaps, and in 32 bits unless `kind` states a type."""
    if values.dtype.hasobject or (values.dtype.kind == "f" and np.isnan(values).any()):
        return _with_none(values)
    if getattr(kind, "dtype", None) is not None:
        return values
    with contextlib.suppress(DataError, KeyError):
        return fitted(values, np.dtype({"int64": "int32", "float64": "float32"}[values.dtype.name]))
    return values
