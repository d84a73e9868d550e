import colorsys

import numpy as np
import pytest
from helpers import FIXTURES, drawn, mean_error
from PIL import Image, ImageEnhance, ImageOps

from jaxdata import ops
from jaxdata.imaging import adjust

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
    "call", [("posterize", 3), ("solarize", 100), ("invert",), ("autocontrast",), ("equalize",)]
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


@pytest.mark.parametrize("method", adjust.WARP_INTERPOLATIONS)
def test_rotation_matches_pillow(method):
    image = drawn(160, 160)
    expected = Image.fromarray(image).rotate(
        18, Image.Resampling[method.upper()], fillcolor=(1, 2, 3)
    )
    assert (
        mean_error(adjust.warp(image, adjust.rotation(image, 18), method, (1, 2, 3)), expected) < 1
    )


def test_color_jitter_draws_factors_over_its_range():
    rng, gray = np.random.default_rng(0), np.full((2, 2, 3), 100, np.uint8)
    levels = [ops.ColorJitter(brightness=0.4).random_map(gray, rng)[0, 0, 0] for _ in range(2000)]
    assert set(levels) == set(range(60, 140))


@pytest.mark.parametrize("name", ["torchvision 9", "torchvision 24", "timm 6"])
def test_randaugment_makes_the_same_images_as_often_as_its_library(name):
    recorded, (policy, magnitude) = np.load(FIXTURES / "torch.npz"), name.split()
    op, rng = ops.RandAugment(1, int(magnitude), policy=policy), np.random.default_rng(0)
    image, theirs = recorded["image"], recorded[name].astype(int)
    made = [op.random_map(image, rng) for _ in range(4000)]
    ours, counts = np.unique(made, axis=0, return_counts=True)
    errors = np.abs(ours[:, None] - theirs).mean(axis=(2, 3, 4))
    assert errors.min(axis=1).max() < 0.6 and errors.min(axis=0).max() < 0.6
    shares = np.bincount(errors.argmin(axis=1), counts / 4000, len(theirs))
    np.testing.assert_allclose(shares, recorded[f"{name} shares"], atol=0.025)


def test_a_choice_between_host_ops_follows_its_weights():
    op = ops.RandomChoice([ops.RandomFlip(1.0), None], weights=[3, 1])
    rng, image = np.random.default_rng(0), np.array([[0, 1]], np.uint8)
    assert np.mean([op.random_map(image, rng)[0, 0] for _ in range(1000)]) == pytest.approx(
        0.75, abs=0.04
    )
