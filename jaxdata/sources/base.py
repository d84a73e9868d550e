"""What every source offers to Grain and to the loader."""

from __future__ import annotations

import abc
import hashlib
import operator
from typing import Any, SupportsIndex

import numpy as np

from jaxdata import storage
from jaxdata.errors import DataError
from jaxdata.imaging.picture import Picture
from jaxdata.imaging.stack import Stack
from jaxdata.keys import Integers
from jaxdata.sources.labels import Labels
from jaxdata.sources.names import Names

Example = dict[str, Any]


class Source(abc.ABC):
    """A Grain random-access source of `{"image": uint8 HWC, "label": int32}`.

    A new format implements `__len__` and `picture`, and sets the attributes that it knows.

    Attributes:
        classes: Class names in label order.
        labels: Every example's label; None if there are none.
        names: Every example's relative path, where there are any.
        path: The file or folder that the data is in.
        color: "rgb", "bgr" or "gray"; None for arrays that are passed on as they are.
        exif: Whether images are turned upright.
    """

    classes: list[str] | None = None
    labels: Labels | None = None
    names: Names | None = None
    path: str | None = None
    color: str | None = None
    exif: bool = True

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def picture(self, index: int) -> Picture:
        """Opens an image. Bad content raises `DataError`, and a failed read `OSError`."""

    def example(self, index: int) -> tuple[Picture, Example]:
        """An opened image and the example's other fields."""
        return self.picture(index), {} if self.labels is None else {"label": self.labels[index]}

    def stack(self, indices: Integers) -> Stack | None:
        """These images all at once, if they are small, of one size, and in memory."""
        return None

    def encoded(self, index: int) -> bytes | None:
        """An image's file as it was saved, if there is one."""
        return None

    def files(self, indices: Integers) -> list[str] | None:
        """The files that these examples come from, if they are known."""
        return None

    def all_labels(self) -> Labels | None:
        """`labels`, even if every example must be read to learn them."""
        return self.labels

    def locate(self, index: int) -> str:
        """Where a person would find an example."""
        return f"{self.path or type(self).__name__}, example {index}"

    def digest(self) -> str:
        """Identifies the examples by their relative names and labels, wherever they are kept."""
        digest = hashlib.sha256(b"%d" % len(self))
        if self.names is not None:
            digest.update(self.names.canonical_bytes())
        if self.labels is not None:
            digest.update(self.labels.astype("<i4").tobytes())
        return digest.hexdigest()[:16]

    def __getitem__(self, index: SupportsIndex) -> Example:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"example {position} is out of range for {len(self)} examples")
        position %= len(self)
        try:
            picture, fields = open_example(self, position)
            return {**fields, "image": np.array(picture.pixels(), order="C")}
        except DataError as error:
            raise error.at(self.locate(position)) from None

    def __repr__(self) -> str:
        # Grain compares this when it restores a DataLoader, so it holds no address.
        return f"{type(self).__name__}({self.path or 'in memory'}, {len(self)} examples)"


def open_example(source: Source, index: int) -> tuple[Picture, Example]:
    """`source.example`, with I/O errors retried."""
    try:
        return storage.retried(source.example, index)
    except OSError as error:
        error.add_note(f"while reading {source.locate(index)}, after several tries")
        raise


def class_count(source: Source) -> int | None:
    if source.classes is not None:
        return len(source.classes)
    labels = source.all_labels()
    return None if labels is None else int(labels.max()) + 1
