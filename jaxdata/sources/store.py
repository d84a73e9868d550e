"""`Store`, the interface through which every format's records are read."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxdata.errors import DataError
from jaxdata.fields.base import Example, Field
from jaxdata.fields.declaration import values_in
from jaxdata.fields.label import Labels
from jaxdata.fields.plain import Json
from jaxdata.imaging.arrays import NPY_MAGIC, as_images, converted, from_npy
from jaxdata.imaging.decode import from_pillow, open_image
from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pictures import Pictures
from jaxdata.imaging.stack import Stack
from jaxdata.keys import Integers, Keys
from jaxdata.samplers import permutation
from jaxdata.system import resources
from jaxdata.system.blobs import Blobs
from jaxdata.system.threads import parallel_map

IMAGE = "__image__"  # the column that stands for an example's image, wherever that is stored
UNDECLARED = "__undeclared__"  # in an item: values that reach transforms without being asked for

Item = Mapping[Any, Any]  # one example's stored values, by column

# The stores that hold some examples, each with its records.
Reads = list[tuple["Store | WholeFiles", Integers]]
USUAL_IMAGES = ("image", "img", "jpg", "jpeg", "png", "webp", "image_bytes")  # column names
SAMPLE = 16  # examples that the shapes and types of fields are taken from
_LOCAL_READS_AT_ONCE = 8


class AsList(str):
    """A column's name, which asks a store that has only lists to keep those of one value."""


def columns_of(fields: Iterable[Field]) -> list[Any]:
    """The columns to ask a store for, to get these fields."""
    columns: dict[Any, Any] = {}
    for field in fields:
        for name in field.columns:
            is_list = isinstance(field, Json) and isinstance(name, str)
            columns[name] = AsList(name) if is_list else columns.get(name, name)
    return list(columns.values())


class Decoding(NamedTuple):
    """How stored images become pixels. Without a colour, arrays stay as they are."""

    color: str | None = None
    exif: bool = True
    channels_first: bool | None = None


class MarkedFile(NamedTuple):
    """An image's file, with the seek index's marks that were stored beside it."""

    data: bytes
    marks: bytes


class WholeFiles(NamedTuple):
    """Stands for a store in `Reads`, where every record needs the same files on a disk."""

    paths: list[str]
    notices_changes: bool = False

    def local_files(self, records: Integers) -> list[str]:
        return self.paths


class Bulk(NamedTuple):
    """Records that `read_many` has read in one call."""

    places: Integers  # among those that were asked for
    images: Blobs | Pictures
    items: Sequence[Item] = ()  # only if more columns were asked for
    marks: Blobs | None = None
    checksums: Keys | None = None  # of the images' files, if those were needed anyway


class Store(abc.ABC):
    """Reads the records of a dataset, which are numbered from 0.

    A subclass sets `count`, and writes `read` and `locate`. The rest is optional, and mostly for
    speed. A store is read from several threads at once, and is pickled for worker processes.

    Attributes:
        count: The number of records.
        columns: The columns that `fields=` could name.
        has_frames: Whether each record is a clip, as in a `FrameStore`.
        is_local: Whether reads are known to be quick, so that few threads need to wait on them.
        is_checked: Whether a checksum shows each record to be as it was when it was found.
        notices_changes: Whether it raises by itself if a file has other bytes than it was opened
            with, even on another machine.
        is_foreign: Whether it runs a user's code, whose items may differ from read to read, and
            may hold values that were not asked for.
        is_stacked: Whether `stack` gives small images of one size.
        gives_bgr: Whether its arrays are known to have blue first.
        has_queries: Whether any of its web addresses has a query, as old states need to know.
        stated_sizes: For each record, the height and width that its annotations are for, or 0.
        file_edges: The edges of the runs of records that share a file.
        group_edges: The edges of the runs of records that can only be read whole.
    """

    count: int
    columns: Sequence[str] = ()
    has_frames = is_local = is_checked = is_foreign = is_stacked = gives_bgr = has_queries = False
    notices_changes = False
    stated_sizes: Integers | None = None
    file_edges: Integers | None = None
    group_edges: Integers | None = None

    @abc.abstractmethod
    def read(
        self, records: Integers, columns: Sequence[Any], as_block: bool = False
    ) -> Sequence[Item | DataError]:
        """Returns an item for each record: a mapping from columns to their stored values.

        For a record with bad content, it returns a `DataError` in place of the item. For a failed
        read, it raises `OSError`.

        Args:
            records: One of the groups that `requests` makes, or a single record.
            columns: The columns that are wanted. `IMAGE`, which comes last, stands for the image.
            as_block: Whether the records are a block of neighbours, as under `shuffle_buffer`.
        """

    @abc.abstractmethod
    def locate(self, record: int) -> str:
        """The place of a record, for a message: its file, and perhaps its row."""

    def pays_to_fetch(self, as_block: bool) -> bool:
        """Whether reading ahead gains time, for single records or for blocks of neighbours."""
        return False

    def requests(self, records: Integers, as_block: bool) -> list[Integers]:
        """Splits sorted records into groups, each of which one `read` can take."""
        return list(records[:, None])

    @property
    def reads_at_once(self) -> int:
        return _LOCAL_READS_AT_ONCE if self.is_local else resources.requests_at_once()

    def read_many(self, records: Integers, columns: Sequence[Any]) -> Iterator[Bulk]:
        """Yields the records that are faster to read together. `read` gets any it leaves out."""
        return iter(())

    def stack(self, records: Integers) -> Stack | None:
        """The records' pixels, if all of the store's images are one array."""
        return None

    def open(self, image: Any, decoding: Decoding) -> Picture:
        """Opens an item's image, which is a file's bytes, an array or a Pillow image."""
        color, exif = decoding.color or "rgb", decoding.exif
        if isinstance(image, MarkedFile):
            (picture := open_image(image.data, color, exif)).marks = image.marks
            return picture
        if isinstance(image, bytes | bytearray | memoryview):
            if image[: len(NPY_MAGIC)] != NPY_MAGIC:
                return open_image(bytes(image), color, exif)
            image = from_npy(image)
        if isinstance(image, Picture):
            return image
        if isinstance(image, Image.Image):
            return from_pillow(image, color, exif)
        if not hasattr(image, "__array__"):
            raise DataError(f"expected an array, a Pillow image or bytes, not {image!r:.60}")
        images = as_images(np.asarray(image)[None], decoding.channels_first)
        return ArrayPicture(converted(images, decoding.color)[0])

    def values(self, item: Item, fields: Mapping[str, Field]) -> Example:
        """The values of an item's declared fields, in their shapes and types."""
        return values_in(item, fields)

    def sample(self, columns: Sequence[Any]) -> list[Item]:
        """Some items, to take the shapes and types of fields from."""
        records = permutation.sample(self.count, SAMPLE)
        threads = 1 if self.is_foreign else SAMPLE
        read = [
            one
            for (one,) in parallel_map(lambda r: self.read(r, columns), records[:, None], threads)
        ]
        if read and all(isinstance(one, DataError) for one in read):
            raise read[0].at(self.locate(int(records[0])))  # type: ignore[union-attr]
        return [one for one in read if not isinstance(one, DataError)]

    def may_have(self, column: Any) -> bool:
        """Whether any record might have this column."""
        return column in self.columns

    def stamp(self, records: Integers, column: Any = IMAGE) -> str | None:
        """A text that changes whenever the records' values in `column` do, or else None."""
        return None

    def reads(self, records: Integers, columns: Sequence[Any]) -> Reads:
        """Where these columns of some records are read from, for comparing workers with a host."""
        return [(self, records)]

    def local_files(self, records: Integers) -> list[str]:
        """The files on a disk that hold these records."""
        return []

    def check_unchanged(self, record: int) -> None:
        """Raises `ChangedError` if an unreadable record may have changed since it was found."""
        return

    def all_labels(self) -> Labels | None:
        """Every record's label, for a store whose labels come with its items."""
        return None
