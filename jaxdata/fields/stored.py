"""Fields that are pictures, which are read and decoded only when their example is."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxdata.errors import ChangedError, DataError
from jaxdata.fields.spatial import Spatial
from jaxdata.imaging.arrays import NPY_MAGIC, from_npy
from jaxdata.imaging.decode import from_pillow, open_image
from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pixels import Extent, Pixels, is_real, to_color, with_channels


class _InFile(NamedTuple):
    files: Any
    record: int


class Stored:
    """A picture that is not decoded yet, with the field that can decode it.

    Its content is a file in a store, a file's bytes, a Pillow image or an array.
    """

    __slots__ = ("_content", "field")

    def __init__(self, content: Any, field: PictureField) -> None:
        self._content, self.field = content, field

    @property
    def path(self) -> str | None:
        return self._content.files.locate(self._content.record) if self._is_in_file else None

    @property
    def _is_in_file(self) -> bool:
        return isinstance(self._content, _InFile)

    def encoded(self) -> bytes | None:
        """The file's bytes, or None for a Pillow image or an array."""
        content = self._content
        if self._is_in_file:
            content = content.files.bytes_of(content.record)
        return content if isinstance(content, bytes) else None

    def in_memory(self) -> Stored:
        """The same picture with its file read, so that later calls do not read it again."""
        return Stored(self.encoded(), self.field) if self._is_in_file else self

    def check_unchanged(self) -> None:
        if self._is_in_file:
            self._content.files.check_unchanged(self._content.record)

    def channels_last(self) -> Stored:
        if getattr(self._content, "ndim", 0) != 3:
            return self
        return Stored(np.moveaxis(np.asarray(self._content), 0, -1), self.field)

    def pixels(self, color: str, exif: bool) -> Pixels:
        return self.picture(color, exif, self.encoded()).pixels()

    def picture(self, color: str, exif: bool, data: bytes | None) -> Picture:
        """The opened picture. `data` is the result of `encoded`."""
        content = data if data or self._is_in_file else self._content
        if isinstance(content, Image.Image):
            return from_pillow(content, color, exif)
        if isinstance(content, bytes) and not content.startswith(NPY_MAGIC):
            return open_image(content, color, exif)
        try:
            array = from_npy(data) if data else np.asarray(content)
        except ValueError as error:
            raise DataError(getattr(error, "cause", f"it holds no plain array ({error})")) from None
        array = array.view(np.uint8).clip(0, 1) if array.dtype == np.bool_ else array
        if array.ndim not in (2, 3) or not array.size or not is_real(array.dtype):
            raise DataError(f"an array of {array.dtype}{list(array.shape)} is no picture")
        array = with_channels(np.asarray(array, array.dtype.newbyteorder("=")))
        return ArrayPicture(to_color(array, color))


class PictureField(Spatial):
    """A field whose values are pictures: masks or second images."""

    shape = ()
    dtype = np.dtype(object)

    def __post_init__(self) -> None:
        if self.fill is not None:
            raise TypeError(f"{type(self).__name__} takes no fill")

    @abc.abstractmethod
    def decoded(self, stored: Stored, exif: bool) -> Pixels: ...

    def convert(self, value: Any) -> Stored:
        if isinstance(value, Mapping):  # Hugging Face's undecoded image
            value = value.get("bytes") or value.get("path")
        if isinstance(value, bytes | bytearray | memoryview):
            return Stored(bytes(value), self)
        if value is None:
            raise DataError("its value is missing")
        if not (isinstance(value, list | Image.Image) or hasattr(value, "__array__")):
            raise DataError(f"expected an array, a Pillow image or bytes, not {value!r:.60}")
        return Stored(value, self)

    def in_files(self, files: Any, record: int) -> Stored:
        """The value for a column of paths: one record of the store `files`."""
        return Stored(_InFile(files, record), self)

    def opened(self, value: Stored, size: Extent, exif: bool) -> Pixels:
        pixels = None
        try:
            self.check(pixels := value.field.decoded(value, exif), size)
        except DataError as error:
            if isinstance(error, ChangedError):
                raise
            value.check_unchanged()
            cause = f"{value.path}: {error.cause}" if value.path else error.cause
            if pixels is not None and (len(pixels) - pixels.shape[1]) * (size[0] - size[1]) < 0:
                cause += f". If the image has an EXIF orientation, pass exif={not exif}"
            raise DataError(cause) from None
        return pixels


def other_size(own: Extent, size: Extent) -> DataError:
    """The error for a field whose size does not suit its image."""
    return DataError(f"it is {own[1]}x{own[0]}, and its image is {size[1]}x{size[0]}")
