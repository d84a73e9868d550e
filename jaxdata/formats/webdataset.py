"""WebDataset's tar shards."""

from __future__ import annotations

import contextlib
import functools
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import xxhash

from jaxdata.errors import ChangedError, DataError
from jaxdata.formats import tar_members as members
from jaxdata.formats.shards import paths as shard_paths
from jaxdata.formats.shards.offsets import Choice, Scan, Scanned, check_record_bytes
from jaxdata.sources import extensions
from jaxdata.sources.file_names import IMAGE_SUFFIXES, is_image
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.store import IMAGE, Item
from jaxdata.sources.stores.ranges import Ranges, Shards, checksum
from jaxdata.system.places import File
from jaxdata.system.texts import decode_text, from_json

_IMAGES = [suffix[1:] for suffix in IMAGE_SUFFIXES]
_LABELS = ("cls",)
_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_MOST_COLUMNS = 256


def is_tar(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


class WebDatasetSource(FormatSource):
    """Tar shards in which the files of an example follow each other and share a name.

    A column is a file's extension, such as "txt", or a key in its JSON, such as "json.score". By
    default, the image is an example's only one, and the label is "cls".

    Example:
        >>> import jaxdata as jd
        >>> source = jd.WebDatasetSource("tars/train-*.tar", fields={"score": "json.score"})
        >>> len(source), source.names[4]
        (16, '000004')
        >>> source[4]["image"].shape, int(source[4]["label"]), float(source[4]["score"])
        ((24, 32, 3), 1, 0.5)

    Args:
        paths: A shard, a folder, a glob, a range such as "{00000..00999}.tar", or a list of them.
        split: Which shards to read, if their names tell their splits. By default "train".
        **options: The options of every source; see `jd.load`.
    """

    def __init__(
        self, paths: shard_paths.Paths, *, split: str | None = None, **options: Any
    ) -> None:
        own = Options.of(WebDatasetSource, options)
        self.take(_read(shard_paths.find(paths, own, is_tar, split), own), own)


def _read(found: shard_paths.Found, options: Options) -> Inventory:
    choice = Choice.of(options, lambda column: column in _LABELS or is_image(f".{column}"))
    choice = choice._replace(image=choice.image and choice.image.lower())
    scan = functools.partial(_scan, choice)
    scanned = Scanned(found, options, scan, ("WebDataset", choice), members.starts_as_tar)
    firsts = zip(scanned.shards.firsts.tolist(), scanned.notes, strict=False)
    links = {first + n: own for first, notes in firsts for n, own in notes.pop("links")}
    return scanned.inventory(_Tars(scanned.shards, links))


def key_and_column(path: str) -> tuple[str, str]:
    """A path's example and column, which lie before and after the first dot of its name.

    The column is empty for a file that belongs to no example.
    """
    folder, slash, name = path.rpartition("/")
    stem, _, column = name.partition(".")
    is_metadata = path.startswith("__") and path.partition("/")[0].endswith("__")
    return folder + slash + stem, "" if is_metadata or not stem else column.lower()


class _Tars(Ranges):
    """The store of tar records. `links` locates linked files, by record and column."""

    def __init__(self, shards: Shards, links: dict[int, dict[str, list[int]]]) -> None:
        super().__init__(shards, self._values)
        self._links = links

    def _values(self, record: int, data: memoryview, columns: Sequence[str]) -> Item:
        files = {
            column: m.data for m in members.of_record(data) if (column := _key_and_column_of(m)[1])
        }
        files |= {
            column: self._linked(record, column)
            for column in self._links.get(record, {})
            if column != IMAGE
        }
        return extensions.values_of(files | _without_dots(files), columns)

    def _item(self, record: int, data: memoryview, columns: Sequence[Any]) -> Item:
        item = super()._item(record, data, columns)
        is_linked = IMAGE in columns and IMAGE in self._links.get(record, ())
        return {**item, IMAGE: self._linked(record, IMAGE)} if is_linked else item

    def _linked(self, record: int, column: str) -> bytes:
        file = self.shards.files[self.shard_of(record)]
        start, size, due = self._links[record][column]
        data = file.read((start, start + size), lambda own: checksum(own) == due)
        if checksum(data) != due:
            raise ChangedError.of(file.place)
        return data


def _without_dots(files: dict[str, Any]) -> dict[str, Any]:
    """The files, without a dotted start that all their columns share.

    A key such as "a_jpg.rf.3f" is cut at its first dot, which leaves its rest in every column.
    """
    shared = posixpath.commonprefix([name.rpartition(".")[0] + "." for name in files])
    is_all = all(name.rpartition(".")[0] + "." == shared for name in files)
    return {name.removeprefix(shared): data for name, data in files.items()} if is_all else files


def _scan(choice: Choice, file: File) -> Scan:
    scan, kinds = Scan(), dict[tuple[str, ...], _Kind]()
    scan.notes["links"] = []
    with_image, without_image = set[str](), dict[str, tuple[str, ...]]()
    with file.open() as stream:
        for group in _groups(members.of_archive(stream), file):
            if choice.image not in group.files and choice.label not in group.files:
                group.drop_dots()
            if (kind := kinds.get(names := tuple(group.files))) is None:
                kind = kinds[names] = _kind_of(choice, group)
            if kind.has_image:
                with_image.add(group.key)
            else:
                without_image[group.key] = names
            if kind.is_example:
                _add(scan, group, kind)
    if apart := with_image & without_image.keys():
        raise DataError(
            f"the files of {min(apart)!r} do not follow each other, as WebDataset needs. "
            "Write it again, as with `tar --sort=name`"
        )
    # A caption whose image is missing counts as left out, and a README does not.
    used = {name for names, kind in kinds.items() if kind.has_image for name in names}
    lost = [
        f"{key}.{names[0]}, which has no image"
        for key, names in without_image.items()
        if not kinds[names].is_example and (names[0] in used or not used)
    ]
    if lost:
        scan.notes["left out"] = len(lost), lost[0]
    scan.notes |= _columns_of([kind for kind in kinds.values() if kind.is_example])
    return scan


def _kind_of(choice: Choice, group: _Group) -> _Kind:
    names, label = list(group.files), choice.label_among(group.files, _LABELS)
    has_image = choice.image in names or any(is_image(f".{name}") for name in names)
    has_image |= choice.image is False and any(name.endswith(("npy", "json")) for name in names)
    kind = _Kind(has_image, has_image or label in names, label, extensions.columns_in(group.files))
    try:
        return kind._replace(image=choice.image_among(names, _IMAGES, [*filter(is_image, names)]))
    except DataError as error:
        dots = ". A key ends at its first dot, so names must have no dots before their extensions"
        return kind._replace(fault=error.cause + dots * any("." in name for name in names))


class _Kind(NamedTuple):
    """What is the same for all groups whose files have the same extensions."""

    has_image: bool
    is_example: bool
    label: str | None
    columns: list[str]
    image: str | None = None
    fault: str | None = None


class _Group:
    """The members that make one example, with any that lie between them."""

    def __init__(self, key: str, start: int) -> None:
        self.key, self.start, self.end, self.checksum = key, start, start, 0
        self.files: dict[str, Any] = {}
        self.starts: dict[str, int] = {}
        self.links: dict[str, tuple[int, int, int]] = {}  # each one's start, size and checksum
        self.fault: str | None = None
        self._hash = xxhash.xxh64()

    def drop_dots(self) -> None:
        if "." in next(iter(self.files)) and (files := _without_dots(self.files)) is not self.files:
            names = dict(zip(self.files, files, strict=True))
            self.files, self.starts = files, _without_dots(self.starts)
            self.links = {names[column]: place for column, place in self.links.items()}

    def add(self, member: members.Member, column: str) -> None:
        self._hash.update(member.headers)
        self._hash.update(member.padded)
        if column in self.files:
            self.fault = f"its shard has {member.name!r} twice in a row"
        if column:
            self.files[column], self.end = member.data, member.end
            self.starts[column] = member.start + len(member.headers) - self.start
            self.checksum = self._hash.intdigest()
            check_record_bytes(self.end - self.start, self.start)


def _key_and_column_of(member: members.Member) -> tuple[str, str]:
    if member.kind == members.FOLDER or member.is_clutter:
        return "", ""
    return key_and_column(member.name)


def _groups(found: Iterator[members.Member], file: File) -> Iterator[_Group]:
    group, places = None, dict[str, tuple[int, int]]()  # of the files that a link may name
    for member in found:
        key, column = _key_and_column_of(member)
        if column and (group is None or key != group.key):
            if group is not None:
                yield group
            group = _Group(key, member.start)
        if group is not None:
            group.add(member, column)
        if member.kind == members.FILE:
            places[member.name.removeprefix("./")] = member.end - len(member.padded), member.size
        elif group and column and member.target in places:
            start, size = places[member.target]
            group.files[column] = data = file.read((start, start + size))
            group.links[column] = start, size, checksum(data)
        elif group and column:
            group.fault = members.unfollowed(member).cause
    if group is not None:
        yield group


def _add(scan: Scan, group: _Group, kind: _Kind) -> None:
    label, fault, column = None, group.fault or kind.fault, kind.label
    place = (group.starts[kind.image], len(group.files[kind.image])) if kind.image else (0, 0)
    try:
        label = column and _label(extensions.values_of(group.files, [column])[column])
    except DataError as error:
        fault = fault or error.cause
    if links := group.links:
        scan.notes["links"].append(
            (len(scan), links | ({IMAGE: links[kind.image]} if kind.image in links else {}))
        )
        place = (0, 0) if kind.image in links else place
    scan.add_entry(group.start, group.end - group.start, group.checksum, place)
    scan.add_example(group.key.removeprefix("./"), label, fault)


def _label(value: Any) -> Any:
    """The label in a file, whose text may be a name, a number or a JSON list."""
    if isinstance(value, bytes):
        with contextlib.suppress(DataError):
            value = decode_text(value).strip()
            return from_json(value) if value[:1] in "[-0123456789" else value
        if isinstance(value, str) and value.startswith("[["):
            raise DataError(f"its label {value!r:.60} is no list of classes")
    return None if isinstance(value, str) and not value else value


def _columns_of(kinds: list[_Kind]) -> dict[str, list[str]]:
    found = list(dict.fromkeys(name for kind in kinds for name in kind.columns))[:_MOST_COLUMNS]
    own = {name for kind in kinds for name in (kind.image, kind.label)}
    return {"columns": found, "free": [name for name in found if name not in own]}
