"""Datasets of other libraries: Hugging Face, TFDS, ArrayRecord, torchvision, or a plain list."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from jaxdata import checks, machine, storage
from jaxdata.errors import DataError
from jaxdata.imaging.decode import from_pillow, open_image
from jaxdata.imaging.picture import COLORS, ArrayPicture, Picture
from jaxdata.sources.array import checked_pixels
from jaxdata.sources.base import Example, Source
from jaxdata.sources.labels import Labels, checked_classes, padded

_IMAGE_KEYS = ("image", "img", "jpg", "jpeg", "png", "webp")
_LABEL_KEYS = ("label", "labels", "fine_label", "cls", "target")


def as_source(source: Any) -> Source:
    return source if isinstance(source, Source) else ExternalSource(source)


class ExternalSource(Source):
    """Any dataset with `len` and indexing. jaxdata wraps one by itself; this sets the options.

    An item is a dict, an (image, label) pair, or an image alone. An image is a uint8 array, a
    Pillow image or encoded bytes.

    Args:
        dataset: The dataset.
        image_column: The key of the image in a dict, if it is not a usual one.
        label_column: The same for the label.
        classes: Class names in label order. By default, the dataset's own.
        color: "rgb", "bgr" or "gray". By default arrays stay as they are and the rest is RGB.
        exif: Turns images upright by their EXIF orientation.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        image_column: str | None = None,
        label_column: str | None = None,
        classes: Iterable[str] | None = None,
        color: str | None = None,
        exif: bool = True,
    ) -> None:
        if isinstance(dataset, str | bytes | Mapping) or hasattr(dataset, "__fspath__"):
            raise TypeError(
                f"expected a source, not a {type(dataset).__name__}. Open a path with jd.load, "
                "or pick one split of a dict"
            )
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(f"a source needs len() and indexing, which {type(dataset)} lacks")
        checks.one_of("color", color, (None, *COLORS))
        self._dataset, self.color, self.exif = dataset, color, exif
        self._image_column, self._label_column = image_column, label_column
        own_classes = getattr(dataset, "classes", None)
        hugging_face = sys.modules.get("datasets")
        if isinstance(dataset, getattr(hugging_face, "Dataset", ())):
            own_classes = self._use_columns(hugging_face)
        self.classes = checked_classes(classes)
        if self.classes is None and isinstance(own_classes, list):
            self.classes = [str(name) for name in own_classes]

    def _use_columns(self, datasets: Any) -> list[str] | None:
        """Takes labels and encoded bytes straight from a Hugging Face table."""
        if self._dataset.format["type"] == "custom":  # the user's transform decides what items are
            return None
        dataset = self._dataset.with_format(None)
        image, label = self._columns(dataset.features)
        if isinstance(dataset.features[image], datasets.Image):
            self._dataset = dataset.cast_column(image, datasets.Image(decode=False))
        if label is None:
            return None
        self.labels = _label_array(list(dataset.select_columns([label])[:][label]))
        feature = dataset.features[label]
        return getattr(getattr(feature, "feature", feature), "names", None)

    def _columns(self, item: Mapping[str, Any]) -> tuple[str, str | None]:
        image = self._image_column or next((key for key in _IMAGE_KEYS if key in item), None)
        label = self._label_column or next((key for key in _LABEL_KEYS if key in item), None)
        if image is None or image not in item or (label is not None and label not in item):
            raise ValueError(
                f"the items have the keys {list(item)}. Say which to use with "
                "jd.ExternalSource(dataset, image_column=..., label_column=...)"
            )
        return image, label

    def __len__(self) -> int:
        return len(self._dataset)

    def locate(self, index: int) -> str:
        return f"{type(self._dataset).__name__}, example {index}"

    def _item(self, index: int) -> tuple[Any, Example]:
        try:
            item = self._dataset[index]
        except OSError as error:
            # Pillow, inside the dataset, reports bad content with the type of an I/O error.
            if isinstance(error, UnidentifiedImageError) or "truncated" in str(error).lower():
                raise DataError(str(error)) from None
            raise
        fields: Example = {}
        if isinstance(item, Mapping):
            image_key, label_key = self._columns(item)
            fields = {key: item[key] for key in item if key not in (image_key, label_key, "label")}
            image, label = item[image_key], item[label_key] if label_key else None
        elif isinstance(item, tuple | list) and len(item) in (1, 2):
            image, label = (*item, None)[:2]
        else:
            image, label = item, None
        if self.labels is not None:
            fields["label"] = self.labels[index]
        elif label is not None:
            fields["label"] = _label_array([label])[0]
        if isinstance(image, Mapping) and "bytes" in image:  # Hugging Face's undecoded image
            image = image["bytes"] or storage.read_bytes(image["path"])
        return image, fields

    def example(self, index: int) -> tuple[Picture, Example]:
        image, fields = self._item(index)
        if isinstance(image, bytes | bytearray | memoryview):
            return open_image(bytes(image), self.color or "rgb", self.exif), fields
        if isinstance(image, Image.Image):
            return from_pillow(image, self.color or "rgb", self.exif), fields
        if not hasattr(image, "__array__"):
            raise DataError(f"expected an array, a Pillow image or bytes, not {image!r:.60}")
        return ArrayPicture(checked_pixels(np.asarray(image)[None], self.color)[0]), fields

    def picture(self, index: int) -> Picture:
        return self.example(index)[0]

    def encoded(self, index: int) -> bytes | None:
        image = self._item(index)[0]
        return bytes(image) if isinstance(image, bytes | bytearray | memoryview) else None

    def all_labels(self) -> Labels | None:
        return self._read_labels if self.labels is None else self.labels

    @functools.cached_property
    def _read_labels(self) -> Labels | None:
        if "label" not in self._item(0)[1]:
            return None
        items = machine.parallel_map(
            functools.partial(storage.retried, self._item), range(len(self))
        )
        return _label_array([fields.get("label") for _, fields in items])


def _label_array(labels: list[Any]) -> Labels:
    arrays = [np.asarray(label) for label in labels]
    for label, array in zip(labels, arrays, strict=True):
        if array.ndim > 1 or (array.size and array.dtype.kind not in "biu"):
            raise ValueError(f"labels must be whole numbers, not {label!r:.60}; encode them first")
    if any(array.ndim for array in arrays):
        return padded([array.ravel().tolist() for array in arrays])
    return np.array(arrays, np.int32)
