"""Arrays that geometry would leave behind are refused."""

import grain
import numpy as np
import pytest
from helpers import noise
from scenes import scenes

import jaxdata as jd
from jaxdata import fields, ops

IMAGES, MASKS = noise(8, 6, 9, 3), noise(8, 6, 9, seed=1)
FLIP = ops.RandomFlip(1)


def first(source, transforms):
    return jd.Loader(source, transforms, batch_size=8).host_batches[0]


@pytest.mark.parametrize(
    "op",
    [FLIP, ops.RandomAffine(10), ops.RandomApply([ops.RandomQuarterTurn()], 0.5), ops.CutMix()],
    ids=["a flip", "a warp", "a turn by chance", "a pasted box"],
)
@pytest.mark.parametrize(
    "values",
    [MASKS, IMAGES, MASKS[:, None].repeat(2, 1), MASKS.tolist()],
    ids=["HW", "HWC", "CHW", "lists"],
)
def test_an_inferred_field_of_the_images_size_is_refused(op, values):
    with pytest.raises(ValueError, match=r"'own' has the image's size.*fields.Segmentation"):
        jd.Loader(jd.ArraySource(IMAGES, range(8), fields={"own": values}), [op], batch_size=8)


def test_each_stated_kind_does_what_the_message_says():
    kinds = {
        "moved": fields.Segmentation(MASKS),
        "left": fields.Array(MASKS),
        "small": MASKS[:, :3],
    }
    batch = first(jd.ArraySource(IMAGES, fields=kinds), [FLIP])
    np.testing.assert_array_equal([batch["moved"], batch["left"]], [MASKS[..., ::-1], MASKS])


def test_packs_and_concatenations_remember_whether_a_kind_was_stated(tmp_path):
    stated, inferred = (
        jd.ArraySource(IMAGES, fields={"own": v}) for v in (fields.Array(MASKS), MASKS)
    )
    jd.pack(stated, tmp_path / "stated"), jd.pack(inferred, tmp_path / "inferred")
    for source in (jd.load(tmp_path / "inferred"), jd.concat([stated, inferred])):
        with pytest.raises(ValueError, match="has the image's size"):
            first(source, [FLIP])
    restated = jd.load(tmp_path / "inferred", fields={"own": fields.Array("own")})
    for source in (jd.load(tmp_path / "stated"), restated, jd.concat([stated, stated])):
        np.testing.assert_array_equal(first(source, [FLIP])["own"], MASKS)


@pytest.mark.parametrize("op", [ops.RandomCrop(9), ops.RandAugment()], ids=["a crop", "a warp"])
@pytest.mark.parametrize(
    ("key", "function"),
    [
        ("segmentation", np.sign),
        ("image", np.invert),
        ("image", lambda image: image[::2, ::2]),
        ("boxes", lambda boxes: boxes[:, 2] - boxes[:, 0]),
    ],
    ids=["a mask", "the image", "a smaller image", "boxes"],
)
def test_what_apply_makes_of_a_picture_before_geometry_is_refused(op, key, function):
    derived, resize = ops.Apply(function, input=key, output="made"), ops.Resize((12, 12))
    with pytest.raises(ValueError, match="will not move 'made'"):
        jd.Loader(scenes(), [resize, derived, op], batch_size=8)
    assert "made" in first(scenes(), [resize, op, derived])


def test_a_summary_of_a_picture_may_come_before_geometry():
    batch = first(jd.ArraySource(IMAGES), [ops.Apply(np.shape, input="image", output="was"), FLIP])
    assert batch["was"].tolist() == [[6, 9, 3]] * 8


class Inverts(grain.transforms.Map):
    def __init__(self, key, to):
        self.key, self.to = key, to

    def map(self, example):
        return {**example, self.to: ~example[self.key]}


def test_a_picture_that_a_transform_adds_before_geometry_is_refused():
    with pytest.raises(ValueError, match="after Inverts will not move 'negative'"):
        first(jd.ArraySource(IMAGES), [Inverts("image", "negative"), FLIP])
    batch = first(jd.ArraySource(IMAGES), [FLIP, Inverts("image", "negative")])
    np.testing.assert_array_equal(batch["negative"], ~batch["image"])


def test_an_undeclared_mask_is_refused_only_if_it_would_reach_the_batch():
    items = [{"image": image, "own": mask} for image, mask in zip(IMAGES, MASKS, strict=True)]
    assert "own" not in first(items, [Inverts("image", "image"), FLIP])
    with pytest.raises(ValueError, match="'own' has the image's size"):
        first(items, [FLIP, Inverts("own", "own")])


def test_an_array_in_a_pack_can_be_declared_as_a_picture(tmp_path):
    jd.pack(jd.ArraySource(IMAGES, fields={"own": MASKS, "other": IMAGES}), tmp_path)
    kinds = {"moved": fields.Segmentation("own"), "other": fields.Image("other")}
    batch = first(source := jd.load(tmp_path, fields=kinds), [FLIP])
    np.testing.assert_array_equal(batch["moved"], MASKS[..., ::-1])
    np.testing.assert_array_equal(batch["other"], batch["image"])
    np.testing.assert_array_equal(source[1]["moved"], MASKS[1])


def test_packing_again_takes_a_kind_that_is_now_stated(tmp_path):
    for values in (MASKS, fields.Array(MASKS)):
        assert jd.pack(jd.ArraySource(IMAGES, fields={"own": values}), tmp_path)
    np.testing.assert_array_equal(first(jd.load(tmp_path), [FLIP])["own"], MASKS)


def test_a_mask_that_an_apply_looks_up_before_geometry_is_refused():
    source, look_up = (
        jd.ArraySource(IMAGES),
        ops.Apply(MASKS.__getitem__, input="index", output="m"),
    )
    with pytest.raises(ValueError, match=r"'m' from Apply.*has the image's size"):
        first(source, [look_up, ops.RandomCrop(4)])
    np.testing.assert_array_equal(first(source, [FLIP, look_up])["m"], MASKS)
    small = ops.Apply(MASKS[:, :5].__getitem__, input="index", output="m")
    np.testing.assert_array_equal(first(source, [small, FLIP])["m"], MASKS[:, :5])


@pytest.mark.parametrize(
    "kind",
    [
        fields.Segmentation(MASKS),
        fields.Image(IMAGES),
        fields.Boxes([[[1, 2, 3, 4]]] * 8),
        fields.Points([[[1, 2]]] * 8),
    ],
    ids=["a mask", "an image", "boxes", "points"],
)
def test_a_transform_that_flips_the_image_without_its_fields_is_refused(kind):
    source, flip = jd.ArraySource(IMAGES, fields={"own": kind}), ops.Apply(np.fliplr, input="image")
    with pytest.raises(ValueError, match="moves the image's pixels, and leaves 'own' as it was"):
        jd.Loader(source, [flip], batch_size=8)
    meant = first(source, [flip, ops.Apply(np.copy, input="own")])
    np.testing.assert_array_equal(meant["own"], first(source, [])["own"])


def test_one_transform_may_flip_the_image_and_another_its_mask():
    source = jd.ArraySource(IMAGES, fields={"own": fields.Segmentation(MASKS)})
    batch = first(source, [ops.Apply(np.fliplr, input=key) for key in ("image", "own")])
    np.testing.assert_array_equal(batch["own"], MASKS[..., ::-1])
