import colorsys

import grain
import numpy as np
import pytest
from helpers import FIXTURES, drawn
from PIL import Image, ImageEnhance, ImageOps

import jaxdata as jd
from jaxdata import ops
from jaxdata.imaging import adjust

V2 = np.load(FIXTURES / "v2.npz")
ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
    "sharpness": ImageEnhance.Sharpness,
}
IMAGES = pytest.mark.parametrize("image", [drawn(), drawn()[..., 0].copy()], ids=["rgb", "gray"])


def applied(function, image, *args):
    return function(np.atleast_3d(image), *args).reshape(image.shape).astype(int)


@IMAGES
@pytest.mark.parametrize("factor", [0.1, 0.73, 1.0, 1.9])
@pytest.mark.parametrize("name", ENHANCERS)
def test_enhancing_is_within_one_level_of_pillow(name, factor, image):
    expected = np.asarray(ENHANCERS[name](Image.fromarray(image)).enhance(factor))
    assert np.abs(applied(getattr(adjust, name), image, factor) - expected).max() <= 1


@IMAGES
@pytest.mark.parametrize(
    "call",
    [("posterize", 3), ("solarize", 100), ("invert",), ("autocontrast",), ("equalize",)],
    ids=lambda call: call[0],
)
def test_level_maps_equal_pillow(call, image):
    name, *args = call
    expected = getattr(ImageOps, name)(Image.fromarray(image), *args)
    np.testing.assert_array_equal(applied(getattr(adjust, name), image, *args), expected)


@pytest.mark.parametrize("turn", [-0.5, -0.1, 0.3])
def test_hue_is_within_one_level_of_colorsys(turn):
    image = drawn(12, 12)
    turned = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).tolist()]
    expected = [colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in turned]
    jittered = ops.ColorJitter(hue=(turn, turn)).random_map(image, np.random.default_rng(0))
    assert np.abs(jittered.reshape(-1, 3) - np.array(expected)).max() <= 1


def test_color_jitter_draws_factors_over_its_range():
    rng, gray = np.random.default_rng(0), np.full((2, 2, 3), 100, np.uint8)
    levels = [ops.ColorJitter(brightness=0.4).random_map(gray, rng)[0, 0, 0] for _ in range(2000)]
    assert set(levels) == set(range(60, 140))


def assert_makes_as_often(op, image, theirs, their_shares):
    rng = np.random.default_rng(0)
    made = [op.random_map(image, rng) for _ in range(4000)]
    ours, counts = np.unique(made, axis=0, return_counts=True)
    errors = np.abs(ours[:, None] - theirs.astype(int)).mean(axis=(2, 3, 4))
    assert errors.min(axis=1).max() < 0.6 and errors.min(axis=0).max() < 0.6
    shares = np.bincount(errors.argmin(axis=1), counts / 4000, len(theirs))
    np.testing.assert_allclose(shares, their_shares, atol=0.025)


@pytest.mark.parametrize("name", ["torchvision 9", "torchvision 24", "timm 6"])
def test_randaugment_makes_the_same_images_as_often_as_its_library(name):
    recorded, (policy, magnitude) = np.load(FIXTURES / "torch.npz"), name.split()
    op = ops.RandAugment(1, int(magnitude), policy=policy)
    assert_makes_as_often(op, recorded["image"], recorded[name], recorded[f"{name} shares"])


def test_trivialaugment_makes_the_same_images_as_often_as_torchvision():
    op = ops.TrivialAugment(3)
    assert_makes_as_often(op, V2["small"], V2["trivial"], V2["trivial shares"])


@pytest.mark.parametrize(
    ("name", "op", "levels"),
    [
        ("blur 0.5", ops.GaussianBlur(23, 0.5), 1),
        ("blur 2", ops.GaussianBlur(23, 2), 1),
        ("blur 3x9", ops.GaussianBlur((3, 9), 1.5), 1),
        ("gray", ops.RandomGrayscale(1), 1),
        ("solarize", ops.RandomSolarize(128, 1), 0),
    ],
    ids=["blur 0.5", "blur 2", "blur 3x9", "gray", "solarize"],
)
def test_a_fixed_change_is_within_a_level_of_torchvision(name, op, levels):
    ours = op.random_map(V2["image"], np.random.default_rng(0))
    np.testing.assert_allclose(ours.astype(int), V2[name], atol=levels, rtol=0)


PHOTOS = np.stack([drawn(12, 12, seed) for seed in range(64)])
COLOR_OPS = [
    ops.ColorJitter(0.4, 0.4, 0.8, 0.3),
    ops.RandomGrayscale(0.5),
    ops.RandAugment(3, 20),
    ops.TrivialAugment(),
    ops.RandomChoice([None, [ops.RandomApply([ops.ColorJitter(hue=0.3)])]]),
]


@pytest.mark.parametrize("op", COLOR_OPS, ids=lambda op: type(op).__name__)
@pytest.mark.parametrize("way", ["a loader", "Grain", "Grain and then a loader"])
def test_bgr_images_get_the_colours_that_rgb_images_do(op, way):
    def images(color):
        source = jd.subset(jd.ArraySource(PHOTOS, color=color), range(64))
        dataset = grain.MapDataset.source(source).map(ops.CenterCrop(12))
        if way == "Grain":
            return dataset.random_map(op, seed=0).batch(64)[0]["image"]
        return jd.Loader(source if way == "a loader" else dataset, [op], batch_size=64)[0]["image"]

    np.testing.assert_array_equal(images("bgr")[..., ::-1], images("rgb"))
