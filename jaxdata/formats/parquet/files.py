"""Reads the row groups of one Parquet file, by ranges that its footer gives."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxdata.errors import DataError
from jaxdata.fields.declaration import look_up
from jaxdata.system.places import File, RangedStream
from jaxdata.system.texts import from_json
from jaxdata.system.threads import parallel_map

_MAX_GROUP_BYTES = 4 << 30
_MAGIC = b"PAR1"
_TAIL = _PIECES_AT_ONCE = 8
_MAX_FOOTER_BYTES = 1 << 28
_SMALL_GAP, _SHARE_OF_GAP = 1 << 12, 8


def read_footer(shard: File) -> bytes:
    tail = shard.read((max(shard.size - _TAIL, 0), shard.size))
    size = int.from_bytes(tail[:4], "little") + _TAIL
    if tail[4:] != _MAGIC or size > min(shard.size, _MAX_FOOTER_BYTES):
        raise DataError("this is not a Parquet file, or it is cut short")
    return shard.read((shard.size - size, shard.size))


@contextlib.contextmanager
def _damage_named() -> Iterator[None]:
    """Turns pyarrow's errors on bytes in memory into `DataError`s, even its I/O errors."""
    try:
        yield
    except (MemoryError, DataError):
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"it is damaged ({str(error).strip():.200})") from None


class Footer:
    """A Parquet file's metadata, through which its row groups are read."""

    def __init__(self, shard: File, footer: bytes) -> None:
        self._shard = shard
        with _damage_named():
            self._metadata = pq.read_metadata(pa.BufferReader(_MAGIC + footer))
            self._schema = self._metadata.schema.to_arrow_schema()
            self._leaves = [column.path for column in self._metadata.schema]
            self.types = dict(_flattened(self._schema, ""))

    @property
    def group_sizes(self) -> list[int]:
        return [self._metadata.row_group(n).num_rows for n in range(self._metadata.num_row_groups)]

    def binary_columns(self) -> list[str]:
        """The columns of bytes, including Hugging Face's pairs of bytes and a path."""
        kinds = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view
        names = [name for name, kind in self.types.items() if any(f(kind) for f in kinds)]
        return [name.removesuffix(".bytes") for name in names]

    def features(self) -> dict[str, Any]:
        """Hugging Face's description of each column, if the file has one."""
        with contextlib.suppress(LookupError, TypeError, ValueError):
            return dict(from_json(self._metadata.metadata[b"huggingface"])["info"]["features"])
        return {}

    def read(self, groups: Sequence[int], columns: Sequence[str]) -> list[Group]:
        # A column inside a list can only be read with the whole list.
        lists = {c: name for c in columns for name in self.types if c.startswith(f"{name}.")}
        columns = list(dict.fromkeys(lists.get(column, column) for column in columns))
        leaves = {
            number: path
            for number, path in enumerate(self._leaves)
            if any(f"{path}.".startswith(f"{column}.") for column in columns)
        }
        chunks = [self._metadata.row_group(g).column(number) for g in groups for number in leaves]
        if (size := sum(chunk.total_uncompressed_size for chunk in chunks)) > _MAX_GROUP_BYTES:
            raise DataError(
                f"a row group has {size:,} bytes, over the limit of {_MAX_GROUP_BYTES:,}"
            )
        ranges = list(map(_range, chunks))
        if not all(0 <= start <= end <= self._shard.size for start, end in ranges):
            raise DataError("it is damaged: its footer points outside it")
        gap = max(size // _SHARE_OF_GAP // max(len(groups), 1), _SMALL_GAP)
        source = _Preloaded(self._shard, ranges, gap)
        with _damage_named():
            file = pq.ParquetFile(
                source, metadata=self._metadata, pre_buffer=False, page_checksum_verification=True
            )
            tables = [file.read_row_group(group, columns, use_threads=False) for group in groups]
            for table in tables:
                table.validate(full=True)
        return list(map(Group, tables))


class Group:
    """Some columns of one row group, in memory."""

    def __init__(self, table: Any) -> None:
        self._table, self.nbytes = table, table.nbytes

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def values(self, column: str | None, rows: Sequence[int]) -> list[Any]:
        """A column's values in some rows. It may lie inside another, as "image.path" does."""
        names = [name for name in self._table.column_names if f"{column}.".startswith(f"{name}.")]
        if not names or column is None:
            return [None] * len(rows)
        values, inner = self._table[name := max(names, key=len)], column[len(name) + 1 :]
        if pa.types.is_struct(values.type) and (place := values.type.get_field_index(inner)) >= 0:
            values, inner = values.flatten()[place], ""
        with _damage_named():
            if not inner and (arrays := _as_arrays(values, rows)) is not None:
                return arrays
            is_whole = len(rows) == len(self)
            found = values.to_pylist() if is_whole else [values[row].as_py() for row in rows]
        return [look_up(value, inner) for value in found] if inner else found


def _as_arrays(values: Any, rows: Sequence[int]) -> list[Any] | None:
    """The rows as arrays in the schema's type, or None if they do not hold numbers.

    A row that is ragged or has a null stays a Python value.
    """
    values = values.take(pa.array(rows, pa.int64())).combine_chunks()
    if isinstance(values.type, pa.FixedShapeTensorType) and not values.null_count:
        return list(values.to_numpy_ndarray())
    kind = (values := getattr(values, "storage", values)).type
    while hasattr(kind, "value_type") and not pa.types.is_dictionary(kind):
        kind = kind.value_type
    if not any(f(kind) for f in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        return None

    def array(own: Any) -> Any:
        shape = [len(own)]
        while not own.null_count and hasattr(own, "flatten"):
            if len(lengths := pc.unique(pc.list_value_length(own))) > 1:
                return None
            shape, own = [*shape, lengths[0].as_py() if lengths else 0], own.flatten()
        return None if own.null_count else own.to_numpy(zero_copy_only=False).reshape(shape)

    if (whole := array(values)) is not None:
        return list(whole)
    singles = (array(values[n : n + 1]) for n in range(len(values)))
    return [values[n].as_py() if one is None else one[0] for n, one in enumerate(singles)]


class _Preloaded(RangedStream):
    """A file whose `ranges` are read ahead, in one request if at most `gap` bytes apart."""

    def __init__(self, file: File, ranges: list[tuple[int, int]], gap: int) -> None:
        super().__init__(file)
        merged: list[tuple[int, int]] = []
        for start, end in sorted(ranges):
            if merged and start <= merged[-1][1] + gap:
                start, end = merged[-1][0], max(merged.pop()[1], end)
            merged.append((start, end))
        self._starts = [start for start, _ in merged]
        is_slow = len(merged) > 1 and file.place.is_remote
        pieces = parallel_map(file.read, merged, _PIECES_AT_ONCE) if is_slow else None
        self._pieces = list(pieces or map(file.read, merged))

    def bytes_at(self, start: int, end: int) -> Any:
        number = bisect.bisect_right(self._starts, start) - 1
        if number < 0 or end - (first := self._starts[number]) > len(self._pieces[number]):
            return super().bytes_at(start, end)
        return memoryview(self._pieces[number])[start - first : end - first]


def _flattened(fields: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _flattened(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, getattr(field.type, "storage_type", field.type)


def _range(chunk: Any) -> tuple[int, int]:
    start = (chunk.has_dictionary_page and chunk.dictionary_page_offset) or chunk.data_page_offset
    return start, start + chunk.total_compressed_size
