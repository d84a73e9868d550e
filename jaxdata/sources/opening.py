"""The options that all formats share, and how a format's findings become a source."""

from __future__ import annotations

import collections
import dataclasses
import difflib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jaxdata.errors import DataError, UnknownOptionError
from jaxdata.fields import Field, Fields, declared, label, renumbering
from jaxdata.fields.spatial import spatial_among
from jaxdata.imaging.arrays import NPY_MAGIC
from jaxdata.imaging.pixels import COLORS, NATIVE
from jaxdata.sources import cache as caching
from jaxdata.sources.base import Source
from jaxdata.sources.columns import Settled, Sheet, settle_by_sample
from jaxdata.sources.evidence import settle_by_looks
from jaxdata.sources.names import Names
from jaxdata.sources.reader import Reader
from jaxdata.sources.store import IMAGE, Decoding, Store, columns_of
from jaxdata.sources.table import Part, Table
from jaxdata.system import checks, storage
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.places import Place

WITHOUT_COLUMNS = ("image_column", "label_column", "fields", "channels_first")


class Borrowed(NamedTuple):
    """A value for `classes` that takes the training split's. `find` opens it only if need be."""

    find: Callable[[], list[str] | None]


@dataclasses.dataclass
class Options:
    """The options that every source takes.

    Args:
        classes: Class names in label order. By default, those that the data has.
        labeled: If false, there are no labels.
        label_column: The column of labels, if it is not a usual one.
        first_label: The number of the first class, such as 1.
        image_column: The column of images, if it is not a usual one. It may hold arrays. With
            False, the source has no images, and only its fields.
        fields: More columns for each example.
        color: "rgb", "bgr", "gray", or "native" for each file's own depth and channels. By
            default, files are RGB, and arrays stay as they are.
        exif: Turns images upright by their EXIF orientation.
        channels_first: Whether arrays are (channels, height, width).
        cache: Keeps "bytes" or "pixels" in memory.
        cache_dir: Where listings, offsets, columns, the seek index and staged shards are kept.
        stage: Reads copies of shards in `cache_dir`, which are unpacked if need be.
        storage_options: Settings for the store, as in pandas, such as `{"anon": True}`.
    """

    classes: Any = None
    labeled: bool = True
    label_column: Any = None
    first_label: int = 0
    image_column: Any = None
    fields: Fields = None
    color: str | None = None
    exif: bool = True
    channels_first: bool | None = None
    cache: str | None = None
    cache_dir: storage.PathLike | None = None
    stage: bool | None = None
    storage_options: Mapping[str, Any] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.borrowed = self.classes.find if isinstance(self.classes, Borrowed) else _none
        self.classes = label.checked_classes(
            None if isinstance(self.classes, Borrowed) else self.classes
        )
        self.kinds = declared(self.fields)
        self.labeled = checks.flag("labeled", self.labeled)
        self.exif = checks.flag("exif", self.exif)
        checks.integer("first_label", self.first_label, 0)
        checks.one_of("color", self.color, (None, *COLORS, NATIVE))
        checks.one_of("cache", self.cache, caching.MODES)
        checks.one_of("channels_first", self.channels_first, (None, True, False))
        checks.flag("stage", self.stage or False)
        if not isinstance(self.image_column, str | None) and self.image_column is not False:
            raise TypeError(f"image_column must be a column's name or False: {self.image_column!r}")
        if not isinstance(self.storage_options, Mapping | None):
            raise TypeError("storage_options must be a dict")
        self.has_images = self.image_column is not False

    @classmethod
    def of(cls, source: type, given: Mapping[str, Any], lacks: Sequence[str] = ()) -> Options:
        """The options `given` to a source class. It refuses unknown ones, and those in `lacks`."""
        shared = [field.name for field in dataclasses.fields(cls) if field.name not in lacks]
        for name in given.keys() - set(shared):
            if name not in lacks or given[name] is not None:
                own = list(inspect.signature(source).parameters.values())
                known = [*(p.name for p in own if p.kind == p.KEYWORD_ONLY), *shared]
                close = ", ".join(difflib.get_close_matches(name, known) or known)
                error = UnknownOptionError(
                    f"{source.__name__} takes no argument {name!r}; try {close}"
                )
                error.option = name
                raise error
        return cls(**given)

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Options:
        """The shared options among those `given`. Others are ignored."""
        return cls(**{f.name: given[f.name] for f in dataclasses.fields(cls) if f.name in given})

    def place(self, path: storage.PathLike | Place) -> Place:
        """The path as a `Place`, with these `storage_options`."""
        return path if isinstance(path, Place) else Place(path, self.storage_options)

    def disk(self, dataset: Sequence[Place]) -> DiskCache:
        """The cache folder for the dataset at these places."""
        return DiskCache(self.cache_dir, [place.path for place in dataset])

    def known_classes(self) -> list[str] | None:
        """The classes that were given, or else those of the training split."""
        return self.classes or self.borrowed()

    def names_for(self, stored: list[str] | None) -> list[str] | None:
        """The names of the class numbers in a format that has `stored` names for them."""
        return (
            (self.classes or stored) if renumbering.only_renames(self.classes, stored) else stored
        )

    @property
    def taken(self) -> list[Any]:
        """The columns that the declared fields read."""
        return columns_of(self.kinds.values())


@dataclasses.dataclass
class Inventory:
    """What a format has found: a store, and what is known of each of its records.

    Attributes:
        store: Reads the records.
        places: The files and folders of the dataset, where nothing may be written.
        names: Each record's relative path.
        labels: The labels as they are stored (`Tokens`), or already parsed.
        classes: The class names that the data gives. If `classes=` has them in another order, the
            labels are renumbered.
        held: The fields whose values are all at hand. The others are read from the store.
        settled: The fields that are read from the store, if the format knows their shapes and
            types. By default those are taken from a sample.
        sheet: A table beside the store, with more columns.
        faults: The records that cannot be read, and why.
        path: The source's `path`. By default it is the first of `places`.
        holds_arrays: Whether the images are arrays and not files, or None if that is unknown.
        left_out: The source's `left_out`.
        former: The source's `former`.
        format_option: The name of the option that says how boxes are stored, for errors.
    """

    store: Store
    places: Sequence[Place]
    names: Names | None = None
    labels: label.Tokens | label.Parsed | None = None
    classes: list[str] | None = None
    held: Settled = dataclasses.field(default_factory=dict)
    settled: dict[str, Field] | None = None
    sheet: Sheet | None = None
    faults: Mapping[int, str] = dataclasses.field(default_factory=dict)
    path: Place | None = None
    holds_arrays: bool | None = None
    left_out: list[str] = dataclasses.field(default_factory=list)
    former: str | None = None
    format_option: str = "format"


class FormatSource(Source):
    """The base of each format's source. Its `__init__` makes an `Inventory` and calls `take`."""

    @classmethod
    def of(cls, found: Inventory, options: Options) -> Self:
        """A source of this class from an inventory, without calling `__init__`."""
        (source := cls.__new__(cls)).take(found, options)
        return source

    def take(self, found: Inventory, options: Options) -> None:
        """Sets this source up from an inventory: its labels, fields, reader and table."""
        if type(self).picture is not Source.picture:
            raise TypeError(
                f"{type(self).__name__} overrides picture, which a format's source never calls. "
                "Subclass Source instead, and call the picture of a source that it holds"
            )
        store, place = found.store, found.path or next(iter(found.places), None)
        self.path, self.names = place.path if place else None, found.names
        self.cache_dir = options.cache_dir
        self.labels, self.classes, faults = _labels(found, options)
        read = found.settled
        if read is None:
            kinds = {key: kind for key, kind in options.kinds.items() if key not in found.held}
            read = settle_by_sample(kinds, store, self.path)
        every = {key: field for key, (field, _) in found.held.items()} | read
        self.fields = {key: every[key] for key in (*options.kinds, *every) if key in every}
        if self.labels is None:
            named = (getattr(field, "classes", None) for field in self.fields.values())
            self.classes = self.classes or next(filter(None, named), None)
        self.color, self.exif = _color(found, options), options.exif
        self.row_group_edges = store.group_edges
        reader = Reader(
            store,
            self.origin_in([place.outermost.path for place in found.places]),
            Decoding(self.color, self.exif, options.channels_first) if options.has_images else None,
            read,
            collections.ChainMap(found.faults, faults) if faults else found.faults,  # type: ignore[arg-type]
            found.sheet,
            options.cache,
        )
        self.table = Table([Part(reader, {key: own for key, (_, own) in found.held.items()})])
        self.has_stored_classes = found.classes is not None
        self.left_out, self.former = found.left_out, found.former
        _check_fields(self)
        settle_by_looks(self, list(self.fields), found.format_option)


def _none() -> None:
    """Returns None. Unlike a lambda, it can be pickled."""


def _labels(found: Inventory, options: Options) -> label.Parsed:
    labels, classes = found.labels, options.names_for(found.classes)
    if labels is not None and not options.labeled:
        return label.Parsed(None, None)
    if isinstance(labels, label.Tokens):
        classes = classes or (options.borrowed() if labels.has_names else None)
        has_strings = labels.has_names and not (labels.are_text or classes)
        labels = label.parse(labels, classes, options.first_label, found.store.locate)
        if has_strings and labels.classes and labels.classes != sorted(labels.classes):
            found.former = "classes= set to its classes, sorted as text"
    parsed = labels or label.Parsed(None, classes)
    if options.classes and classes != options.classes:
        return _renumbered(parsed, options.classes, found.path or next(iter(found.places), None))
    return parsed


def _renumbered(parsed: label.Parsed, classes: list[str], place: Place | None) -> label.Parsed:
    """Labels that count a format's own class names, with the numbers that `classes` gives those."""
    if not parsed.classes:  # as in a test split without labels
        return parsed
    if parsed.labels is None:
        raise DataError(f"its fields are numbered for the classes {parsed.classes!r:.200}", place)
    if lacking := renumbering.used_without(parsed.labels, parsed.classes, classes):
        cause = f"its class {lacking[0]!r} is not among those given"
        raise DataError(f"{cause}. To rename its classes, give one name for each, in order", place)
    numbers = renumbering.in_order_of(classes, parsed.labels, parsed.classes)
    return label.Parsed(numbers, classes, parsed.faults)


def numbers_as_labels(
    values: Any, count: int, classes: list[str] | None, options: Options, path: object
) -> label.Parsed:
    """Parses and checks labels that are stored as one array, of numbers or of class names."""
    if (values := np.asarray(values)).dtype.kind in "OSTU" and len(values) == count:
        locate = functools.partial("{}, example {}".format, path or "the labels")
        classes = classes or options.borrowed()
        return label.parse(label.Tokens(values), classes, options.first_label, locate)
    if options.first_label and values.dtype.kind in "iuf":
        values = values.astype(np.result_type(values, np.int8)) - options.first_label
    return label.Parsed(*label.checked_labels(values, count, classes, path))


def _check_fields(source: Source) -> None:
    if "label" in source.fields and source.labels is not None:
        raise ValueError(
            "this source has labels, so give the field 'label' another key or leave them out"
        )
    if source.has_images:
        return
    if moving := list(spatial_among(source.fields)):
        raise ValueError(f"{moving[0]!r} lies on an image, so it needs one; declare it as an Array")
    if not source.fields:
        raise ValueError(f"image_column=False needs fields=, which may name {source.columns}")


def _color(found: Inventory, options: Options) -> str | None:
    """The colours that the source gives. By default files are RGB, and arrays stay as they are."""
    if options.color or found.holds_arrays or not options.has_images:
        return options.color
    if found.holds_arrays is None and options.image_column:
        try:
            image = found.store.sample([IMAGE])[0][IMAGE]
        except DataError:  # it is raised again as each example is read
            return "rgb"
        if isinstance(image, np.ndarray | list) or image[: len(NPY_MAGIC)] == NPY_MAGIC:
            return None
    return "rgb"
