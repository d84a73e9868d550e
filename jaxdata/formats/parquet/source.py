"""Parquet shards, as Hugging Face writes them."""

from __future__ import annotations

import functools
import importlib.util
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdata.errors import ChangedError, DataError
from jaxdata.fields.label import USUAL_COLUMNS
from jaxdata.formats.parquet.recent import Recent
from jaxdata.formats.shards import paths as shard_paths
from jaxdata.formats.shards.offsets import Choice, Scan, Scanned
from jaxdata.keys import Integers
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.store import IMAGE, USUAL_IMAGES, Item
from jaxdata.sources.stores.ranges import ShardStore
from jaxdata.system import resources
from jaxdata.system.places import File, stream_checksum

if TYPE_CHECKING:
    from jaxdata.formats.parquet.files import Footer, Group

_NAMES = ("file_name", "filename", "__key__")
_GROUPS_AT_ONCE, _BYTES_AT_ONCE = 32, 1 << 30  # a group is in memory whole while it is read
_FOOTERS_KEPT = 64


def is_parquet(name: str) -> bool:
    return name.lower().endswith((".parquet", ".parq", ".pq"))


class ParquetSource(FormatSource):
    """Parquet shards, such as those that Hugging Face writes. It needs the `parquet` extra.

    A row group is read whole, so shuffle with the loader's `shuffle_buffer`. A column inside
    another is "outer.inner". By default, the image is "image" or the only column of images or
    bytes, the label is "label" or the only column of classes, and the classes are those that
    Hugging Face has saved.

    Example:
        >>> import jaxdata as jd
        >>> source = jd.ParquetSource("parquet", fields=["score"])
        >>> len(source), source.classes, source.columns
        (16, ['wren', 'ant', 'moth'], ['text', 'score'])
        >>> source[4]["image"].shape, float(source[4]["score"])
        ((24, 32, 3), 0.5)

    Args:
        paths: A shard, a folder, a glob, a range such as "{0..9}.parquet", or a list of them.
        split: Which shards to read, if their names tell their splits. By default "train".
        **options: The options of every source; see `jd.load`.
    """

    def __init__(
        self, paths: shard_paths.Paths, *, split: str | None = None, **options: Any
    ) -> None:
        if importlib.util.find_spec("pyarrow") is None:
            raise ImportError("Parquet needs jaxdata's `parquet` extra (pyarrow)")
        own = Options.of(ParquetSource, options)
        self.take(_read(shard_paths.find(paths, own, is_parquet, split), own), own)


def _read(found: shard_paths.Found, options: Options) -> Inventory:
    choice = Choice.of(options, (*USUAL_IMAGES, *USUAL_COLUMNS).__contains__)
    scanned = Scanned(found, options, functools.partial(_scan, choice), ("Parquet", choice))
    store, stated = _RowGroups(scanned), [notes["classes"] for notes in scanned.notes]
    first = next((shard for shard, own in enumerate(stated) if own is not None), 0)
    for own, file in zip(stated, found.files, strict=True):
        if own != stated[first] and not (own is None and options.classes):
            advice = "Open each, and join them with jd.concat"
            raise DataError(
                f"it has other classes than {found.files[first].place}. {advice}", file.place
            )
    feature = store.footer(first).features().get(scanned.notes[first]["label"])
    return scanned.inventory(store, _class_names(feature))


def _scan(choice: Choice, file: File) -> Scan:
    from jaxdata.formats.parquet.files import Footer, read_footer

    scan, footer = Scan(), Footer(file, stored := read_footer(file))
    (image, label, name), sizes = _chosen(choice, footer), footer.group_sizes
    columns = [column for column in (label, name) if column]
    groups = footer.read(range(len(sizes)), columns) if columns else [None] * len(sizes)
    for size, group in zip(sizes, groups, strict=True):
        if group is not None and len(group) != size:
            raise DataError("it is damaged: a row group has another length than its footer says")
        values = (group.values(c, range(size)) if group else [None] * size for c in (label, name))
        for value, own in zip(*values, strict=True):
            is_named = isinstance(own, str) and own
            scan.add_example(own if is_named else f"{file.place.name}:{len(scan)}", value)
    taken = f"{(image or '').removesuffix('.bytes')}."
    classes = _class_names(footer.features().get(label or ""))
    scan.extra = zlib.compress(stored, 1)
    scan.notes |= {
        "image": image,
        "label": label,
        "groups": sizes,
        "content": file.place.is_on_disk and _checksum(file),
        # Only a checksum, since each shard may name thousands of classes.
        "classes": classes and zlib.crc32(ascii(classes).encode()),
        "columns": list(footer.types),
        "free": [c for c in footer.types if c != label and not f"{c}.".startswith(taken)],
    }
    return scan


def _chosen(choice: Choice, footer: Footer) -> tuple[str | None, str | None, str | None]:
    """The columns that a shard has its images, labels and names in."""
    features, binary, types = footer.features(), footer.binary_columns(), footer.types
    stated = [k for k, f in features.items() if isinstance(f, dict) and f.get("_type") == "Image"]
    columns = list(dict.fromkeys([*binary, *(c for c in types if not c.endswith(".bytes"))]))
    image = choice.image_among(columns, [n for n in USUAL_IMAGES if n in binary], stated, binary)
    if image and image not in binary and not hasattr(types.get(image), "value_type"):
        raise DataError(f"its {image!r} does not hold the bytes of images, or lists of numbers")
    classes = [key for key, feature in features.items() if _class_names(feature)]
    label = choice.label_among(columns, [*USUAL_COLUMNS, *classes * (len(classes) == 1)])
    name = next((name for name in (f"{image}.path", *_NAMES) if name in types), None)
    image = f"{image}.bytes" if f"{image}.bytes" in types else image
    return image, label if label in types else None, name


def _checksum(file: File) -> int:
    with file.open() as stream:
        return stream_checksum(stream)


class _RowGroups(ShardStore):
    """The store of Parquet rows, which it reads a row group at a time."""

    def __init__(self, scanned: Scanned) -> None:
        super().__init__(scanned.shards)
        self._footers, self._recent = scanned.extras, Recent()
        self._images = [notes["image"] for notes in scanned.notes]
        self._contents = [notes["content"] for notes in scanned.notes]
        self._stats = [file.stat for file in self.shards.files]  # as of each one's last checksum
        groups = [notes.pop("groups") for notes in scanned.notes]
        self._first_groups = np.cumsum([0, *map(len, groups)])
        self._firsts_of_groups = np.cumsum([0, *(size for sizes in groups for size in sizes)])
        self.group_edges = np.unique(self._firsts_of_groups)

    def footer(self, shard: int) -> Footer:
        return _opened(self.shards.files[shard], self._footers[shard])

    def pays_to_fetch(self, as_block: bool) -> bool:
        return True

    @functools.cached_property
    def reads_at_once(self) -> int:
        total = sum(file.size for file in self.shards.files)
        fitting = _BYTES_AT_ONCE * int(self._first_groups[-1]) // total
        return max(2, min(resources.cores() if self.is_local else _GROUPS_AT_ONCE, fitting))

    def requests(self, records: Integers, as_block: bool) -> list[Integers]:
        groups = self._firsts_of_groups.searchsorted(records, "right")
        return np.split(records, np.flatnonzero(np.diff(groups)) + 1)

    def sample(self, columns: Sequence[Any]) -> list[Item]:
        """The sound items of the first row group alone, since each group is read whole."""
        assert self.group_edges is not None
        items = self.read(np.arange(self.group_edges[1]), columns, True)
        if not (sound := [item for item in items if not isinstance(item, DataError)]):
            raise items[0].at(self.locate(0))  # type: ignore[union-attr]
        return sound

    def read(
        self, records: Integers, columns: Sequence[Any], as_block: bool = False
    ) -> Sequence[Item | DataError]:
        group = int(self._firsts_of_groups.searchsorted(records[0], "right")) - 1
        shard = self.shard_of(int(records[0]))
        rows = (records - self._firsts_of_groups[group]).tolist()
        stored = tuple(self._images[shard] if column == IMAGE else column for column in columns)
        read = functools.partial(self._read_group, shard, group, stored)
        try:
            found = read() if as_block else self._recent.get((group, stored), read)
            values = [found.values(column, rows) for column in stored]
        except DataError as error:
            return [error.at(None)] * len(records)
        lacking = DataError("its row holds no image, or only the path of one")
        items = (dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True))
        return [lacking if item.get(IMAGE, b"") is None else item for item in items]

    def _read_group(self, shard: int, group: int, columns: Sequence[str]) -> Group:
        try:
            return self.footer(shard).read([group - int(self._first_groups[shard])], columns)[0]
        finally:
            # No checksum covers a row group, so a local file with new times is checked whole.
            file = self.shards.files[shard]
            if file.place.is_on_disk and (now := file.place.stat()) != self._stats[shard]:
                if now is None or _checksum(file) != self._contents[shard]:
                    raise ChangedError.of(self.shards.shown[shard])
                self._stats[shard] = now


@functools.lru_cache(_FOOTERS_KEPT)
def _opened(file: File, packed_footer: bytes) -> Footer:
    from jaxdata.formats.parquet.files import Footer

    return Footer(file, zlib.decompress(packed_footer))


def _class_names(feature: Any) -> list[str] | None:
    """The class names of a Hugging Face `ClassLabel`, or of a list of them."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    names = feature.get("names") if feature.get("_type") == "ClassLabel" else None
    return list(map(str, names)) if names else _class_names(feature.get("feature"))
