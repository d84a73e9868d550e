"""Masks: a class for each pixel."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.base import Example
from jaxdata.fields.mask_looks import Palette, is_black_and_white, is_jpeg, palette_of, used_colors
from jaxdata.fields.stored import PictureField, Stored, other_size
from jaxdata.imaging.moves import Move, moved
from jaxdata.imaging.pixels import INDICES, Extent, Pixels
from jaxdata.system import checks
from jaxdata.system.numeric import Values, fitted

Colors = Sequence[Sequence[int]] | Mapping[tuple[int, int, int], int]

_BLACK = 16  # the lightest level that JPEG makes of an empty mask


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Segmentation(PictureField):
    """A field that holds a class for each pixel, and follows the image through every geometry op.

    A mask is HxW, of its image's size. It is uint8 if it is stored in 8 bits, and else int32. It is
    resampled by "nearest", so classes never blend.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> from jaxdata import fields, ops
        >>> images, masks = np.zeros((8, 2, 2, 3), np.uint8), np.uint8([[[0, 1], [2, 3]]] * 8)
        >>> source = jd.ArraySource(images, fields={"classes": fields.Segmentation(masks)})
        >>> recipe = [ops.RandomFlip(1), ops.PadToSize((2, 3))]
        >>> jd.Loader(source, recipe, batch_size=8).host_batches[0]["classes"][0]
        array([[  1,   0, 255],
               [  3,   2, 255]], dtype=uint8)

    Args:
        column: A column of files or arrays, or the values themselves for `ArraySource`. A file
            with a palette gives its indices.
        ignore: The value of the pixels that padding and warps add.
        fill: Must be None, since a missing mask is an error.
        colors: For masks in colour: each class's (r, g, b), or a dict from those to values.
        class_count: If given, any other value than a class or `ignore` is an error.
        binary: Whether black and white are the classes 0 and 1. By default they are, unless a
            sample of the masks has other classes.
    """

    ignore: int = 255
    _: KW_ONLY
    colors: Colors | None = None
    class_count: int | None = None
    binary: bool | None = None
    palette: bytes = dataclasses.field(default=b"", init=False)  # that of the first sampled mask
    used: Palette = dataclasses.field(default_factory=dict, init=False)  # the sample's colours

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "ignore", checks.integer("ignore", self.ignore, -(2**31)))
        checks.one_of("binary", self.binary, (None, True, False))
        if self.class_count is not None:
            checks.integer("class_count", self.class_count)
        if self.colors is not None:
            _ = self._color_table

    @functools.cached_property
    def _color_table(self) -> tuple[Values, Values]:
        """The colours as sorted numbers, and the value of each."""
        assert self.colors is not None
        colors = np.array(list(self.colors))
        is_rgb = colors.dtype.kind in "iu" and colors.shape[1:] == (3,)
        if not is_rgb or colors.min() < 0 or colors.max() > 255:
            raise ValueError(f"colors must be (r, g, b) from 0 to 255, not {self.colors!r:.80}")
        codes, order = np.unique(_codes(colors), return_index=True)
        if len(codes) < len(colors):
            raise ValueError("colors holds one colour twice")
        given = self.colors.values() if isinstance(self.colors, Mapping) else range(len(colors))
        values = fitted(list(given), np.dtype(np.int32))[order]
        return codes, values.astype(np.uint8) if (values >> 8 == 0).all() else values

    def options(self) -> dict[str, Any]:
        return {"ignore": self.ignore}

    @property
    def is_open(self) -> bool:
        """Whether `binary` is undecided, so that `learn_from` has to see a sample of masks."""
        return self.colors is None and self.binary is None

    def learn_from(self, sample: Sequence[Stored], exif: bool) -> None:
        """Sets `binary`, `palette` and `used` in place, from a sample of the masks."""
        masks, used, has_classes = [], Palette(), (self.class_count or 0) > 2
        for stored in sample:
            with contextlib.suppress(DataError):  # it is raised when that example is read
                data, pixels = (own := stored.in_memory()).encoded(), own.pixels(INDICES, exif)
                noise = _BLACK * is_jpeg(data)
                if pixels.shape[2] > 2 and np.ptp(pixels[..., :3], axis=2).max() > noise:
                    has_classes = True
                    continue
                masks.append((mask := pixels[..., 0] if noise else _one_channel(pixels), data))
                has_classes |= bool(mask.max() > noise and not is_black_and_white(mask))
        vars(self).update(binary=not has_classes, used=used)
        for mask, data in masks:
            if palette := palette_of(data):
                vars(self)["palette"] = self.palette or palette
                self._check_palette(palette, mask)
                used.update(used_colors(palette, mask) | used)

    def decoded(self, stored: Stored, exif: bool) -> Pixels:
        data = (stored := stored.in_memory()).encoded()
        if self.colors is not None:
            mask = self._by_color(stored.pixels("rgb", exif), is_jpeg(data))
        else:
            mask = self._as_it_looks(stored, data, exif)
        if mask.dtype != np.uint8 or not 0 <= self.ignore <= 255:
            mask = fitted(mask, np.dtype(np.int32))
        if self.class_count is not None:
            self._check_values(mask, self.class_count)
        return mask

    def _as_it_looks(self, stored: Stored, data: bytes | None, exif: bool) -> Pixels:
        """A mask without `colors`: its stored values, or 0 and 1 for black and white."""
        if is_jpeg(data):
            if not self.binary:
                raise DataError("it is a JPEG, which changes its values. Pass its classes' colors=")
            return (stored.pixels("gray", exif)[..., 0] > 127).view(np.uint8)
        mask = _one_channel(stored.pixels(INDICES, exif))
        self._check_palette(palette_of(data), mask)
        # Masks of 0 and 1 stay as they are, since a sample of empty ones shows neither.
        return (mask > 127).view(np.uint8) if self.binary and is_black_and_white(mask) else mask

    def _check_palette(self, palette: bytes, mask: Pixels) -> None:
        """Raises if a mask's palette gives a colour another number than the sampled masks do."""
        own = used_colors(palette, mask) if palette not in (b"", self.palette) else {}
        for color, indices in own.items():
            if indices.isdisjoint(self.used.get(color, indices)):
                cause = f"the palettes of its masks give the colour {color} several numbers"
                raise DataError(f"{cause}. Pass colors={sorted(self.used | own)}, in label order")

    def _by_color(self, pixels: Pixels, is_lossy: bool) -> Pixels:
        """Each pixel's class. In a lossy file, that of the nearest colour."""
        (known, values), codes = self._color_table, _codes(pixels)
        if is_lossy:
            present, places = np.unique(codes, return_inverse=True)
            offsets = _colors(present)[:, None] - _colors(known)
            nearest: Pixels = values[np.square(offsets).sum(axis=2).argmin(axis=1)]
            return nearest[places].reshape(codes.shape)
        places = known.searchsorted(codes).clip(max=len(known) - 1)
        if (is_unknown := known[places] != codes).any():
            color = tuple(pixels[is_unknown][0].tolist())
            raise DataError(f"it has the colour {color}, which is not among colors=")
        return values[places]

    def _check_values(self, mask: Pixels, count: int) -> None:
        is_wrong = (mask >= count) & (mask != self.ignore)
        if mask.dtype.kind == "i":
            is_wrong |= (mask < 0) & (mask != self.ignore)
        if is_wrong.any():
            raise DataError(
                f"it has the value {mask[is_wrong][0]}, which is neither one of its {count} "
                f"classes nor ignore={self.ignore}"
            )

    def check(self, value: Values, size: Extent) -> None:
        if value.ndim != 2:
            raise DataError(f"it has shape {value.shape}, and a mask is (height, width)")
        if value.shape != tuple(size):
            raise other_size(value.shape, size)

    def move(
        self, key: str, examples: Sequence[Example], sizes: Sequence[Extent], move: Move
    ) -> None:
        # Nothing is blended, so the bytes of any type can move as the channels of an image do.
        masks = [np.ascontiguousarray(example[key]) for example in examples]
        for dtype in {mask.dtype for mask in masks}:
            chosen = [number for number, mask in enumerate(masks) if mask.dtype == dtype]
            own = move.part(np.array(chosen)) if len(chosen) < len(masks) else move
            own = own._replace(interpolation="nearest", fill=self._fill_bytes(dtype))
            results = moved(own, [masks[number][..., None].view(np.uint8) for number in chosen])
            for number, result in zip(chosen, results, strict=True):
                examples[number][key] = np.ascontiguousarray(result).view(dtype)[..., 0]

    def _fill_bytes(self, dtype: np.dtype[Any]) -> tuple[int, ...]:
        try:
            return tuple(fitted(self.ignore, dtype).tobytes())
        except DataError:
            raise DataError(
                f"a transform made it {dtype}, which cannot hold ignore={self.ignore}"
            ) from None


def _codes(colors: Values) -> Values:
    """Each (r, g, b) as one number."""
    wide = colors.astype(np.int32)
    codes: Values = wide[..., 0] << 16 | wide[..., 1] << 8 | wide[..., 2]
    return codes


def _colors(codes: Values) -> Values:
    """The inverse of `_codes`."""
    return codes[:, None] >> np.array([16, 8, 0], np.int32) & 255


def _one_channel(pixels: Pixels) -> Pixels:
    """The levels of a grey mask, which may have been saved as RGB or with alpha."""
    if pixels.shape[2] > 4 or (pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any()):
        raise DataError(f"it has {pixels.shape[2]} channels. If it is in colour, pass colors=")
    if pixels.shape[2] in (2, 4) and np.ptp(pixels[..., -1]) and not np.ptp(pixels[..., 0]):
        raise DataError("it is drawn in its alpha channel alone. Save that as a grey image")
    return pixels[..., 0]
