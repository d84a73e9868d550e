"""The interface behind which every format keeps its bytes."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxdata.errors import DataError
from jaxdata.fields.base import Example, Field
from jaxdata.fields.declaration import values_in
from jaxdata.fields.label import Labels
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

USUAL_IMAGES = ("image", "img", "jpg", "jpeg", "png", "webp", "image_bytes")  # columns
SAMPLE = 16  # examples that the shapes and types of fields are taken from
_LOCAL_READS_AT_ONCE = 8


class Decoding(NamedTuple):
    """How stored images become pixels. Without a colour, arrays stay as they are."""

    color: str | None = None
    exif: bool = True
    channels_first: bool | None = None


class MarkedFile(NamedTuple):
    """An image's file, with the marks that were stored beside it."""

    data: bytes
    marks: bytes


class Bulk(NamedTuple):
    """Records that were read in one call."""

    places: Integers  # among those that were asked for
    images: Blobs | Pictures
    items: Sequence[Item] = ()  # only if more columns were asked for
    marks: Blobs | None = None
    checksums: Keys | None = None  # of the images' files, if those were needed anyway


class Store(abc.ABC):
    """Records, numbered from 0. A format writes `read` and `locate`; the rest is for speed.

    Attributes:
        count: How many records it has.
        columns: What `fields=` could name.
        is_local: Whether reads are known to be quick, so that few threads need wait on them.
        is_checked: Whether a checksum shows each record to be as it was when it was found.
        is_foreign: Whether it runs a user's code, which may give more, and differ at each read.
        is_stacked: Whether `stack` gives small images of one size.
        gives_bgr: Whether its arrays are known to have blue first.
        has_queries: Whether its addresses have any.
        stated_sizes: The height and width that annotations are for, or 0 where they do not say.
        file_edges: The edges of the runs of records that share a file.
        group_edges: The edges of the runs of records that can only be read whole.
    """

    count: int
    has_frames = False  # as a `FrameStore` has
    columns: Sequence[str] = ()
    is_local = is_checked = is_foreign = is_stacked = gives_bgr = has_queries = False
    stated_sizes: Integers | None = None
    file_edges: Integers | None = None
    group_edges: Integers | None = None

    @abc.abstractmethod
    def read(
        self, records: Integers, columns: Sequence[Any], as_block: bool = False
    ) -> Sequence[Item | DataError]:
        """One of the `requests`. Bad content is a `DataError`, and a failed read raises."""

    @abc.abstractmethod
    def locate(self, record: int) -> str:
        """Where a person would find it."""

    def pays_to_fetch(self, as_block: bool) -> bool:
        """Whether to read ahead: single records, or the blocks of `shuffle_buffer`."""
        return False

    def requests(self, records: Integers, as_block: bool) -> list[Integers]:
        """Sorted records, in groups that one `read` each can take."""
        return list(records[:, None])

    @property
    def reads_at_once(self) -> int:
        return _LOCAL_READS_AT_ONCE if self.is_local else resources.requests_at_once()

    def read_many(self, records: Integers, columns: Sequence[Any]) -> Iterator[Bulk]:
        """Those of the records that it can read faster together. It leaves out any in doubt."""
        return iter(())

    def stack(self, records: Integers) -> Stack | None:
        """Their pixels, if all of its images are one array."""
        return None

    def open(self, image: Any, decoding: Decoding) -> Picture:
        """An item's image: a file's bytes, an array or a Pillow image."""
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
        """An item's declared fields."""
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
        """False if no record can have that column."""
        return column in self.columns

    def stamp(self, records: Integers, column: Any = IMAGE) -> str | None:
        """A text that changes whenever that column of theirs may have, if that can be known."""
        return None

    def check_unchanged(self, record: int) -> None:
        """Raises `ChangedError` if a record that is unreadable may have been sound before."""
        return

    def all_labels(self) -> Labels | None:
        """For a store whose items tell their own labels."""
        return None
