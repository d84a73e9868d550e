import jax
import numpy as np
import pytest
from helpers import drawn, noise

import jaxdata as jd
from jaxdata import fields, ops

GRAY = np.full((8, 120, 120, 3), 100, np.uint8)


def source(**kinds):
    return jd.ArraySource(GRAY, fields=kinds)


def first_tile(loader, with_loader=True):
    return np.asarray(jd.show(loader[0], loader if with_loader else None, rows=1))


EITHER_WAY = pytest.mark.parametrize("with_loader", [True, False], ids=["with loader", "alone"])


@EITHER_WAY
def test_each_class_of_a_mask_has_a_tint_and_ignored_pixels_none(with_loader):
    masks = np.uint8([0, 1, 255]).repeat(40) * np.ones((8, 120, 1), np.uint8)
    loader = jd.Loader(source(segmentation=fields.Segmentation(masks)), batch_size=8)
    first, second, ignored = first_tile(loader, with_loader)[60, 20:120:40].tolist()
    assert ignored == [100] * 3 and len({str(first), str(second), str(ignored)}) == 3


@EITHER_WAY
def test_a_box_is_framed_where_it_has_moved_to(with_loader):
    boxes = source(boxes=fields.Boxes([[[10, 20, 50, 90]]] * 8, 3), box_labels=[[4]] * 8)
    tile = first_tile(jd.Loader(boxes, [ops.RandomFlip(1)], batch_size=8), with_loader)
    y, x = np.nonzero((tile[:120, :120] != 100).any(axis=2))
    assert (x.min(), y.min(), x.max() + 1, y.max() + 1) == (70, 20, 110, 90)


def test_text_is_written_below_from_devices_as_from_the_host():
    loader = jd.Loader(source(text=["a red bicycle"] * 8), batch_size=8)
    assert first_tile(loader)[120:].min() < 100 and first_tile(loader, False)[120:].min() == 255
    np.testing.assert_array_equal(jd.show(loader.host_batches[0], rows=1), first_tile(loader))


def test_views_and_other_images_stand_side_by_side_with_normalize_undone():
    images, targets = np.stack([drawn(120, 120)] * 8), noise(8, 120, 120, 3)
    recipe = [ops.Views(2), ops.Normalize(0.4, 0.2), ops.Normalize(0.5, 0.5, field="target")]
    pairs = jd.ArraySource(images, fields={"target": fields.Image(targets)})
    tile = first_tile(jd.Loader(pairs, recipe, batch_size=8))
    for place, expected in enumerate([images[0], images[0], targets[0], targets[0]]):
        np.testing.assert_array_equal(tile[:120, 124 * place :][:, :120], expected)


def test_a_notebook_can_display_it():
    latents = np.random.default_rng(0).normal(size=(8, 8, 8, 4))
    picture = jd.show(jd.Loader(jd.ArraySource(latents), batch_size=8)[0])
    assert picture._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("full", [1, 255])
def test_float_images_look_the_same_before_and_after_normalize(full):
    levels = np.stack([drawn(120, 120) // 2 + 40] * 8)
    images = jd.ArraySource(levels.astype(np.float32) * full / 255)
    loader = jd.Loader(
        images, [ops.Normalize(0.4, 0.2, scale=255 if full > 1 else None)], batch_size=8
    )
    for batch in loader[0], loader.host_batches[0]:
        np.testing.assert_array_equal(np.asarray(jd.show(batch, loader))[:120, :120], levels[0])


def test_normalize_is_undone_in_a_batch_that_was_copied_from_the_devices():
    loader = jd.Loader(source(), [ops.Normalize(0.4, 0.2)], batch_size=8)
    picture = jd.show(jax.device_get(loader[0]), loader)
    np.testing.assert_array_equal(np.asarray(picture)[:120, :120], GRAY[0])


def test_normalized_latents_are_stretched_and_not_clipped():
    latents = jd.ArraySource(np.random.default_rng(0).normal(size=(8, 120, 120, 3)).astype("f4"))
    tile = first_tile(jd.Loader(latents, [ops.Normalize(0, 1)], batch_size=8))[:120, :120]
    assert np.isin(tile, [0, 255]).mean() < 0.01
