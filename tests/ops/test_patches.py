"""Native-resolution resizes and patches, against Hugging Face, torchvision and Pillow."""

import zlib

import numpy as np
import pytest
from helpers import FIXTURES, by_pillow, drawn, encoded
from PIL import Image, ImageOps
from scenes import blocks

import jaxdata as jd
from jaxdata import fields, ops
from jaxdata.imaging.jpeg.libjpeg import MIN_REDUCIBLE_PIXELS
from jaxdata.imaging.window import Window

RECORDED = np.load(FIXTURES / "siglip2.npz")
DRAWN = [drawn(*size) for size in ((375, 500), (500, 120), (30, 600))]
PATCHES = [ops.ResizeToPatches(4, 30), ops.Patchify(4, 30)]


def sizes_after(op, sizes):
    return op.plan(Window.whole(sizes), np.empty((len(sizes), 0))).size


@pytest.mark.parametrize(("patch", "count"), [(16, 256), (14, 1024), (32, 7)])
def test_sizes_are_siglip2s(patch, count):
    sizes = sizes_after(ops.ResizeToPatches(patch, count), RECORDED["sizes"])
    assert (sizes == RECORDED[f"{count} patches of {patch}"]).all()


def test_max_size_gives_torchvisions_sizes():
    sizes = sizes_after(ops.Resize(200, max_size=333), RECORDED["sizes"])
    assert (sizes == RECORDED["at most 333"]).all()
    for size, max_size in ((8, 8), 9), (8, 8):
        with pytest.raises(ValueError, match="max_size"):
            ops.Resize(size, max_size=max_size)


@pytest.mark.parametrize("size", [(32, 32), (24, 40), (700, 90)])
def test_resize_to_cover_is_pillows_cover(size):
    for image in [*DRAWN, drawn(*size), drawn(7, 9)]:
        expected = ImageOps.cover(Image.fromarray(image), size[::-1], Image.BILINEAR)
        assert np.array_equal(ops.ResizeToCover(size).map(image), expected)


def test_normalised_patches_are_siglip2s():
    batch = jd.Loader(DRAWN, [*PATCHES, ops.Normalize(0.5, 0.5)], batch_size=8)[0]
    image, positions = np.asarray(batch["image"][:3]), np.asarray(batch["patch_positions"][:3])
    np.testing.assert_allclose(image, RECORDED["drawn pixel_values"], atol=1e-6)
    is_real = RECORDED["drawn pixel_attention_mask"] == 1
    assert not is_real.all() and (image[~is_real] == 0).all() and (positions[~is_real] == -1).all()
    for own, grid in zip(positions, RECORDED["drawn spatial_shapes"], strict=True):
        assert own.dtype == np.int32 and [*map(tuple, own[: grid.prod()])] == [*np.ndindex(*grid)]


def test_the_photos_patches_are_siglip2s(photos):
    source = jd.FolderSource(photos, exif=False)
    recipe = [ops.ResizeToPatches(16, 256), ops.Patchify(16, 256)]
    (batch,) = jd.Loader(source, recipe, batch_size=256).host_batches
    assert (batch["patch_positions"][:250].max(axis=1) + 1 == RECORDED["photo grids"]).all()
    is_reduced = source.sizes().prod(axis=1) >= MIN_REDUCIBLE_PIXELS
    for number, checksum in enumerate(RECORDED["photo checksums"]):
        if zlib.crc32(own := batch["image"][number]) != checksum:
            whole = recipe[1].map(recipe[0].map(by_pillow(photos / source.names[number])))
            assert is_reduced[number] and zlib.crc32(whole) == checksum
            assert np.abs(own - whole.astype(int)).mean() < 1.5


def test_each_channel_is_normalised_in_every_view():
    normalize = ops.Normalize((0.1, 0.5, 0.9), (1, 2, 4))
    caption = ops.Apply(lambda index: index + 1, input="index", output="next")
    views = {"a": [ops.Views(2), *PATCHES, caption, normalize], "b": PATCHES}
    loader = jd.Loader(DRAWN, views, batch_size=8)
    batch = {key: np.asarray(value) for key, value in loader[0].items()}
    assert batch["a_patch_positions"].shape == (8, 2, 30, 2) and batch["next"][0] == 1
    expected = (batch["b"].reshape(8, 30, 16, 3) / 255 - normalize.mean) / normalize.std
    expected[batch["b_patch_positions"][..., 0] < 0] = 0
    np.testing.assert_allclose(batch["a"][:, 1], expected.reshape(8, 30, 48), atol=1e-6)
    assert loader.element_spec["a"].shape == (8, 2, 30, 48) and jd.show(batch, loader).width > 40


def test_masks_boxes_and_points_follow():
    item = {"image": encoded(drawn(40, 80)), "mask_": blocks(40, 80), "box": [[8, 8, 40, 24]]}
    kinds = {
        "classes": fields.Segmentation("mask_"),
        "boxes": fields.Boxes("box", 1, "xyxy"),
        "points": fields.Points("point"),
    }
    source = jd.ExternalSource([item | {"point": [[16, 32, 2]]}], fields=kinds)
    expected = np.asarray(Image.fromarray(item["mask_"]).resize((20, 10), Image.NEAREST))
    patches = [ops.ResizeToPatches(5, 9), ops.Patchify(5, 9)]
    for recipe in [ops.ResizeToCover(10)], [ops.Resize(15, max_size=20)], patches[:1], patches:
        batch = jd.Loader(source, recipe, batch_size=8).host_batches[0]
        assert batch["boxes"][0].tolist() == [[2, 2, 10, 6]]
        assert batch["points"][0].tolist() == [[4, 8, 2]]
        if (mask := batch["classes"][0]).shape == (9, 25):
            assert (mask[8] == 255).all()
            mask = mask[:8].reshape(2, 4, 5, 5).swapaxes(1, 2).reshape(10, 20)
        assert (mask == expected).all()


@pytest.mark.parametrize(
    "later",
    [ops.RandomFlip(), ops.ColorJitter(0.1), ops.RandomErasing(), ops.RandomApply([ops.Mixup()])],
)
def test_no_op_that_needs_an_image_can_follow(later):
    with pytest.raises(ValueError, match="cannot follow Patchify"):
        jd.Loader(jd.ArraySource(DRAWN[0][None], [0]), [*PATCHES, later], batch_size=8)


def test_an_image_that_is_no_grid_of_patches_is_refused():
    for size in (9, 8), (40, 40):
        with pytest.raises(ValueError, match=r"put ResizeToPatches\(4, 30\) before"):
            ops.Patchify(4, 30).map(drawn(*size))
    assert ops.Patchify(4, 30).map(np.ones((8, 8), np.float32)).sum() == 64
