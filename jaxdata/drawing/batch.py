"""`jd.show`: finds a batch's images, masks, boxes and text, and has them drawn."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import PIL.Image

from jaxdata.batches.views import View
from jaxdata.drawing.panels import Panel, grid
from jaxdata.errors import DataError
from jaxdata.fields import Boxes, Image, Points, Segmentation, Text
from jaxdata.fields.box_masks import BoxMasks
from jaxdata.fields.spatial import Spatial
from jaxdata.imaging.pixels import Pixels, to_color
from jaxdata.loader import Loader
from jaxdata.loader.loader import views_by_bucket
from jaxdata.ops.convert import Normalize
from jaxdata.ops.patches import POSITIONS, Patchify
from jaxdata.sources.base import Source, open_example, require_images
from jaxdata.system import checks
from jaxdata.system.numeric import Values

_Arrays = dict[str, Values]

_MAX_CHANNELS = 16  # without a loader, an array with more is not taken for images
_ROUNDING = 2  # levels, by which normalizing to bfloat16 may move black and white


class _Shown(NamedTuple):
    """Images as (rows, copies, height, width, 3), and the fields to draw on them, by key."""

    rgb: Pixels
    overlays: Mapping[str, Spatial]


def show(
    batch: Mapping[str, Any], loader: Loader | None = None, *, rows: int = 16
) -> PIL.Image.Image:
    """Returns a picture of a batch's examples, with their labels, masks, boxes, points and text.

    It is a Pillow image, which a notebook displays. An example's views, frames and second images
    stand side by side, and small images are enlarged.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> loader = jd.Loader(jd.load("photos/train"), [ops.Resize((128, 128))], batch_size=8)
        >>> picture = jd.show(loader[0], loader, rows=4)  # two by two, with their classes below
        >>> picture.mode, picture.size
        ('RGB', (264, 312))
        >>> picture.save("batch.png")

    Args:
        batch: A batch from a loader, or from its `host_batches`.
        loader: That loader. It names the classes, undoes `Normalize`, and gives the text that a
            batch on devices lacks. Without it, kinds of field are guessed from keys and shapes,
            and floats are stretched from black to white.
        rows: The most examples to draw.
    """
    if not isinstance(batch, Mapping):
        raise TypeError(f"show takes one batch, such as loader[0], not {type(batch).__name__}")
    rows = checks.integer("rows", rows)
    arrays = {k: np.asarray(v)[:rows] for k, v in batch.items() if getattr(v, "ndim", 0)}
    shown = list(_guessed(arrays) if loader is None else _declared(batch, arrays, loader))
    if not shown:
        raise ValueError(
            f"the batch has no images of shape (rows, height, width, channels): {[*batch]}"
        )
    source, numbers = None if loader is None else loader.source, range(len(shown[0].rgb))
    classes = (source.classes if source is not None else None) or []
    panels = [[p for one in shown for p in _panels(one, arrays, row, classes)] for row in numbers]
    return grid(panels, [list(_caption(arrays, row, classes, source)) for row in numbers])


def _declared(batch: Mapping[str, Any], arrays: _Arrays, loader: Loader) -> Iterator[_Shown]:
    """The batch's images, as the loader describes them. Patches are joined in `arrays`."""
    if not (views := [view for view in _views_of(arrays, loader) if view.has_image]):
        require_images(loader.source, "jd.show")
    for view in views:
        if view.patching and arrays[view.name].ndim > 2:
            _join_patches(arrays, view, view.patching)
        overlays = {
            view.key_of(key): field.changed(fills={view.key_of(k): 0 for k in field.companions})
            for key, field in view.fields.items()
        }
        colors = {
            key: field.color for key, field in view.fields.items() if isinstance(field, Image)
        }
        for key, color in {"image": view.color, **colors}.items():
            if (images := arrays[view.key_of(key)]).ndim < 4:
                continue
            if images.dtype.kind not in "iu" and (op := _normalize_of(view, key)):
                images = _as_levels(images, op, _is_from_devices(batch, view.key_of(key), loader))
            yield _Shown(_as_rgb(images, color), overlays if key == "image" else {})


def _views_of(arrays: _Arrays, loader: Loader) -> list[View]:
    """The loader's views for the bucket whose size the batch has."""

    def fits(view: View) -> bool:
        return view.name in arrays and view.first.fixed_size == arrays[view.name].shape[-3:-1]

    return max(views_by_bucket(loader), key=lambda views: sum(map(fits, views)))


def _join_patches(arrays: _Arrays, view: View, op: Patchify) -> None:
    positions = arrays[view.key_of(POSITIONS)]
    arrays[view.name] = op.joined(arrays[view.name], positions)
    masks = [
        view.key_of(key) for key, kind in view.fields.items() if isinstance(kind, Segmentation)
    ]
    for key in masks:
        arrays[key] = op.joined(arrays[key], positions)[..., 0]


def _normalize_of(view: View, key: str) -> Normalize | None:
    own = (op for op in view.ops if isinstance(op, Normalize) and (op.field or "image") == key)
    return next(reversed(list(own)), None)


def _is_from_devices(batch: Mapping[str, Any], key: str, loader: Loader) -> bool:
    """Whether device ops have run on a batch's float images.

    Floats in NumPy are a host batch's, unless the host makes integers: then they were copied back.
    """
    return isinstance(batch[key], jax.Array) or loader.host_batches[0][key].dtype.kind in "iu"


def _as_levels(images: Values, op: Normalize, is_normalized: bool) -> Values:
    """The images as they were before `op`: as uint8, if most of their values suit that."""
    images = images.astype(np.float32)
    shares = images * np.array(op.std) + op.mean if is_normalized else images / (op.scale or 1)
    levels: Values = shares * 255
    low, middle = np.percentile(levels, [25, 50])
    fits = op.scale in (None, 255) and low >= -_ROUNDING and middle <= 255 + _ROUNDING
    return levels.round().clip(0, 255).astype(np.uint8) if fits else levels


def _guessed(arrays: _Arrays) -> Iterator[_Shown]:
    """The batch's images, as far as keys and shapes tell them."""
    names = [key for key, a in arrays.items() if a.ndim in (4, 5) and a.shape[-1] <= _MAX_CHANNELS]
    names = [key for key in names if "box" not in key and not key.endswith("points")]
    for name in sorted(names, key=lambda key: key != "image"):
        images, overlays = arrays[name], dict[str, Spatial]()
        for key, array in arrays.items():
            owner = next((other for other in names if key.startswith(f"{other}_")), "image")
            if owner != name or key in names:
                continue
            if key.endswith("box_masks"):
                overlays[key] = BoxMasks(key)
            elif key.endswith("points") and array.shape[-1] == 3:
                overlays[key] = Points(key)
            if array.shape == images.shape[:-1] and array.dtype.kind in "iu":
                overlays[key] = Segmentation(key)
            elif array.shape[:-2] == images.shape[:-3] and array.shape[-1] == 4 and "box" in key:
                labels = {key.replace("boxes", "box_labels")} & arrays.keys() - {key}
                overlays[key] = Boxes(key).changed(fills=dict.fromkeys(labels))
        yield _Shown(_as_rgb(images, None), overlays)


def _as_rgb(images: Values, color: str | None) -> Pixels:
    """Images as `_Shown` holds them. Any type but uint8 is stretched from black to white."""
    images = images.reshape(len(images), -1, *images.shape[-3:])[..., :3]
    if images.dtype != np.uint8:
        levels = np.nan_to_num(images.astype(np.float32), posinf=0, neginf=0)
        images = ((levels - levels.min()) * (255 / (np.ptp(levels) or 1))).round().astype(np.uint8)
    # Swapping red and blue is its own inverse.
    return to_color(images, "bgr" if color == "bgr" else "rgb")


def _panels(shown: _Shown, arrays: _Arrays, row: int, classes: Sequence[str]) -> Iterator[Panel]:
    """One row's panels, one for each copy or frame, with its fields drawn on them."""
    copies = shown.rgb.shape[1]
    for copy, rgb in enumerate(shown.rgb[row]):
        panel = Panel(rgb)
        for key, field in shown.overlays.items():
            if isinstance(field, Segmentation):
                panel.tint(arrays[key][row].reshape(copies, *rgb.shape[:2])[copy], field.ignore)
            elif isinstance(field, BoxMasks):
                masks = arrays[key][row].reshape(copies, -1, *rgb.shape[:2])[copy]
                panel.tint(np.where(masks.any(axis=0), masks.argmax(axis=0), -1), -1)
        for key in (key for key, field in shown.overlays.items() if isinstance(field, Points)):
            panel.dots(arrays[key][row].reshape(copies, -1, *arrays[key].shape[-2:])[copy])
        for key, field in shown.overlays.items():
            if not isinstance(field, Boxes):
                continue
            labels = [arrays[name][row] for name in field.companions]
            labels = [a for a in labels if a.dtype.kind in "iu" and a.ndim < arrays[key].ndim - 1]
            for place, box in enumerate(arrays[key][row].reshape(copies, -1, 4)[copy]):
                number = int(labels[0].reshape(copies, -1)[copy, place]) if labels else -1
                panel.frame(box, number, _name(number, classes) if labels else "")
        yield panel


def _name(number: int, classes: Sequence[str]) -> str:
    return classes[number] if 0 <= number < len(classes) else str(number)


def _caption(
    arrays: _Arrays, row: int, classes: Sequence[str], source: Source | None
) -> Iterator[str]:
    """The lines below one example: its label and its text."""
    if "mask" in arrays and not arrays["mask"][row].all():
        yield "(masked)"
        return
    if "label" in arrays:
        yield from _label_lines(arrays["label"][row].ravel(), classes)
    texts = {key: array[row] for key, array in arrays.items() if array.dtype.kind in "OU"}
    keys = [k for k, field in source.fields.items() if isinstance(field, Text)] if source else []
    if source is not None and set(keys) - set(texts):
        with contextlib.suppress(DataError):
            values = open_example(source, int(arrays["index"][row]))[1]
            texts = {key: values[key] for key in keys} | texts
    yield from map(str, texts.values())


def _label_lines(label: Values, classes: Sequence[str]) -> list[str]:
    if label.dtype.kind in "iu":
        return [", ".join(_name(number, classes) for number in label.tolist() if number >= 0)]
    if len(label) < 2 or label.min() < 0 or label.max() > 1:  # a target to regress on
        return [", ".join(f"{value:.3g}" for value in label.tolist())]
    largest = [number for number in np.argsort(-label)[:2] if label[number] > 0]
    return [f"{label[number]:.0%} {_name(number, classes)}" for number in largest]
