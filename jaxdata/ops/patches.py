"""Images at their own aspect ratios, as sequences of patches (NaFlex, arXiv:2502.14786)."""

from __future__ import annotations

from dataclasses import KW_ONLY

import numpy as np

from jaxdata.fields import Image, Segmentation
from jaxdata.fields.base import Example
from jaxdata.fields.box_masks import BoxMasks
from jaxdata.fields.spatial import SpatialFields
from jaxdata.imaging.pixels import Extent, Pixels
from jaxdata.imaging.window import INTERPOLATIONS, Window
from jaxdata.keys import Draws, Integers
from jaxdata.ops.base import Deterministic, GeometryOp, Inputs, op
from jaxdata.system import checks, memory

POSITIONS = "patch_positions"

# Hugging Face's Siglip2 processor bisects this range of scales 24 times. An exact search would give
# some images another size than published models were trained on.
_SCALES, _BISECTIONS = (1e-6, 100.0), 24


@op
class _Patching(Deterministic):
    patch: int
    max_patches: int

    def _check(self) -> None:
        checks.integer("patch", self.patch)
        checks.integer("max_patches", self.max_patches)


@op
class ResizeToPatches(_Patching, GeometryOp):
    """Resizes to the largest grid of at most `max_patches` patches, at about the same aspect ratio.

    Both sides become multiples of `patch`, as in Hugging Face's Siglip2 image processor.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> ops.ResizeToPatches(16, 32).map(np.zeros((100, 200, 3), np.uint8)).shape
        (64, 128, 3)

    Args:
        patch: The side of a patch, in pixels.
        max_patches: The most patches that an image may have.
        interpolation: "bilinear", "bicubic" or "nearest".
    """

    _: KW_ONLY
    interpolation: str = "bilinear"
    resamples = True

    def _check(self) -> None:
        super()._check()
        checks.one_of("interpolation", self.interpolation, INTERPOLATIONS)

    def plan(self, window: Window, draws: Draws) -> Window:
        def grid(scales: Draws) -> Integers:
            return np.ceil(window.size * scales[:, None] / self.patch).astype(np.int64)

        low, high = (np.full(len(window.size), scale) for scale in _SCALES)
        for _ in range(_BISECTIONS):
            rows, columns = grid(middle := (low + high) / 2).T
            fits = rows * columns <= self.max_patches
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
        return window.resize(grid(low) * self.patch, self.interpolation)


class Patchify(_Patching):
    """Cuts an image into a sequence of patches, row by row, and pads that with zeros.

    `image` becomes (max_patches, patch * patch * channels). `patch_positions` has each patch's row
    and column, or -1 in the padding. A segmentation mask is cut likewise, and padded with its
    `ignore`. No op that needs the image's rows and columns can follow.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.ArraySource(np.zeros((8, 32, 32, 3), np.uint8))
        >>> batch = jd.Loader(source, [ops.Patchify(16, 5)], batch_size=8)[0]
        >>> batch["image"].shape, batch["patch_positions"].tolist()[0]
        ((8, 5, 768), [[0, 0], [0, 1], [1, 0], [1, 1], [-1, -1]])

    Args:
        patch: The side of a patch, in pixels. It must divide both of the image's sides, as it
            does after `ResizeToPatches`.
        max_patches: The length of the sequence.
    """

    honours_fields = True

    def check_inputs(self, inputs: Inputs) -> None:
        for key, field in inputs.fields.items():
            if isinstance(field, Image | BoxMasks):
                raise ValueError(f"{self} cannot cut {key!r} too. Leave out that field")

    def shapes(self, channels: int) -> tuple[Extent, Extent]:
        """The shapes of an image's patches, and of their positions."""
        return (self.max_patches, self.patch**2 * channels), (self.max_patches, 2)

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        return self._patches(image, 0)[0]

    def apply_to_example(self, example: Example, draws: Draws, fields: SpatialFields) -> Example:
        example["image"], example[POSITIONS] = self._patches(example["image"], 0)
        for key, field in fields.items():
            if isinstance(field, Segmentation):
                example[key], _ = self._patches(example[key][..., None], field.ignore)
        return example

    def _patches(self, image: Pixels, fill: int) -> tuple[Pixels, Pixels]:
        shapes = self.shapes(image.shape[2])
        patches, positions = memory.empty(shapes[0], image.dtype), np.empty(shapes[1], np.int32)
        self.cut_into(image, patches, positions, fill)
        return patches, positions

    def cut_into(self, image: Pixels, patches: Pixels, positions: Pixels, fill: int = 0) -> None:
        """Writes an image's patches and their positions into arrays that have `shapes`."""
        (height, width, channels), side = image.shape, self.patch
        rows, columns = height // side, width // side
        if height % side or width % side or rows * columns > self.max_patches:
            raise ValueError(
                f"{self} cannot cut an image {width} wide and {height} high; put "
                f"ResizeToPatches({side}, {self.max_patches}) before it"
            )
        # A patch's line is copied as one value, which is several times as fast as its bytes.
        line = np.dtype((np.void, side * channels * image.itemsize))
        lines = np.ascontiguousarray(image).reshape(height, -1).view(line)
        own = patches[: rows * columns].view(line).reshape(rows, columns, side)
        own[...] = lines.reshape(rows, side, columns).transpose(0, 2, 1)
        patches[rows * columns :], positions[rows * columns :] = fill, -1
        np.divmod(np.arange(rows * columns), columns, out=tuple(positions[: rows * columns].T))

    def joined(self, patches: Pixels, positions: Integers) -> Pixels:
        """Returns the images that patches were cut from, all at the largest one's size."""
        side, (rows, columns) = self.patch, positions.reshape(-1, 2).max(axis=0) + 1
        own = patches.reshape(-1, self.max_patches, side, side, patches.shape[-1] // side**2)
        grids = np.zeros((len(own), rows + 1, columns + 1, *own.shape[2:]), own.dtype)
        y, x = np.moveaxis(positions.reshape(len(own), -1, 2), 2, 0)
        grids[np.arange(len(own))[:, None], y, x] = own  # padding lands in the spare last cell
        images = grids[:, :-1, :-1].swapaxes(2, 3)
        return images.reshape(*patches.shape[:-2], rows * side, columns * side, -1)
