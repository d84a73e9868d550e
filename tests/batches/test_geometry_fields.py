"""`Loader(geometry=True)`."""

import cv2
import grain
import numpy as np
import pytest
from helpers import digest, drawn, encoded, noise, write
from PIL import Image
from programs.recipes import FIELDS_RECIPE, WHOLE_RECIPE
from scenes import scenes

import jaxdata as jd
from jaxdata import ops

STEPS = [
    ops.RandomResizedCrop(48, scale=(0.5, 1)),
    ops.Resize((56, 44)),
    ops.Resize(40, max_size=50),
    ops.ResizeToCover((50, 60)),
    ops.ResizeToPatches(4, 200),
    ops.RandomFractionCrop(0.8),
    ops.RandomFlip(),
    ops.RandomVerticalFlip(),
    ops.PadToSize(70, center=True),
    ops.RandomQuarterTurn(),
    ops.RandomAffine(25, (0.1, 0.1), (0.9, 1.2), 8, interpolation="bilinear"),
    ops.RandomApply([ops.RandomFlip(1), ops.CenterFractionCrop(0.9)]),
]


def places(height, width):
    """An image whose pixels hold their own x and y, and 1."""
    y, x = np.mgrid[:height, :width] + 0.5
    return np.dstack([x, y, np.ones_like(x)]).astype(np.float32)


def errors(image, matrix):
    """Of the pixels that show no fill."""
    return np.abs(places(*image.shape[:2]) @ matrix.T - image[..., :2])[image[..., 2] > 0.9999]


@pytest.mark.parametrize("seed", range(40))
def test_every_pixel_maps_back_to_its_source(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(50, 90, (8, 2))
    chain = [*(STEPS[n] for n in rng.choice(len(STEPS), 4)), ops.Resize((40, 48))]
    views = {"image": chain, "local": [ops.Views(2), *chain[1:]]}
    source = [places(*size) for size in sizes]
    batch = jd.Loader(source, views, batch_size=8, seed=seed, geometry=True).host_batches[0]
    assert batch["original_size"].tolist() == sizes.tolist()
    images = [*batch["image"], *batch["local"].reshape(16, 40, 48, 3)]
    matrices = [*batch["to_original"], *batch["local_to_original"].reshape(16, 2, 3)]
    for own in map(errors, images, matrices):
        assert np.median(own) < 0.15 and own.max() < 1.5  # a filter's taps are not quite centred


def test_small_arrays_that_are_gathered():
    source = jd.ArraySource(np.array([places(9, 12)] * 80))
    crop = [ops.RandomFlip(), ops.RandomCrop(8, padding=2), ops.RandomVerticalFlip()]
    for batch in jd.Loader(source, crop, batch_size=8, geometry=True):
        assert batch["original_size"].tolist() == [[9, 12]] * 8
        both = (np.asarray(batch[key]) for key in ("image", "to_original"))
        assert all(own.max() == 0 for own in map(errors, *both))


def test_a_jpeg_is_measured_upright_and_at_its_full_size(tmp_path):
    (exif := Image.Exif())[274] = 6
    write(tmp_path / "a/0.jpg", encoded(drawn(1000, 1600), exif=exif))
    batch = jd.Loader(jd.FolderSource(tmp_path), [ops.Resize(50)], batch_size=8, geometry=True)[0]
    assert batch["original_size"].dtype == np.int32 and batch["to_original"].dtype == np.float32
    assert batch["original_size"][0].tolist() == [1600, 1000]
    assert batch["to_original"][0].tolist() == [[20, 0, 0], [0, 20, 0]]


def test_it_changes_nothing_else(tree):
    for source, recipe in (jd.FolderSource(tree), WHOLE_RECIPE), (scenes(), FIELDS_RECIPE):
        plain, more = (jd.Loader(source, recipe, batch_size=8, geometry=on)[1] for on in (0, 1))
        assert digest({key: more[key] for key in plain}) == digest(plain)
        assert {"to_original", "original_size"} <= more.keys()


def test_a_transform_sees_the_geometry_before_it():
    recipe = [
        ops.CenterCrop(4),
        ops.Apply(lambda matrix: matrix[:, 2].sum(), input="to_original", output="corner"),
        ops.Apply(np.prod, input="original_size", output="area"),
        ops.RandomFlip(1),
    ]
    batch = jd.Loader(list(noise(8, 6, 10, 3)), recipe, batch_size=8, geometry=True)[0]
    assert (batch["corner"][0], batch["area"][0]) == (4, 60)
    assert batch["to_original"][0].tolist() == [[-1, 0, 7], [0, 1, 1]]


def test_what_would_make_it_wrong_is_refused():
    class Halve(grain.transforms.Map):
        def map(self, example):
            return {**example, "image": example["image"][::2, ::2]}

    source = jd.ArraySource(noise(8, 6, 6, 3))
    with pytest.raises(ValueError, match="Halve changes the image's size"):
        jd.Loader(source, [Halve()], batch_size=8, geometry=True)[0]
    for key in "original_size", "to_original":
        with pytest.raises(ValueError, match=f"{key!r} twice"):
            jd.Loader(
                jd.with_fields(source, **{key: np.arange(8)}),
                {"a": []},
                batch_size=8,
                geometry=True,
            )


class Sometimes(grain.transforms.RandomMap):
    def __init__(self, function):
        self.function = function

    def random_map(self, example, rng):
        return (
            example | {"image": self.function(example["image"])} if rng.random() < 0.5 else example
        )


def flip_in_place(image):
    image[:] = image[:, ::-1]
    return image


def with_geometry(transforms, side=32):
    source = jd.ArraySource(np.array([drawn(side, side, seed) for seed in range(8)]))
    return jd.Loader(source, transforms, batch_size=8, geometry=True).host_batches[0]


@pytest.mark.parametrize(
    "move",
    [np.fliplr, np.flipud, np.rot90, flip_in_place, lambda image: np.roll(image, 9, 1) / 255],
    ids=["a flip", "upside down", "a turn", "in place", "a shift to floats"],
)
def test_a_transform_that_moves_pixels_at_the_same_size_is_refused(move):
    apply = ops.Apply(move, input="image")
    for op in Sometimes(move), apply, ops.RandomApply([apply], 0.5):
        with pytest.raises(ValueError, match="moves the image's pixels, and leaves 'to_original'"):
            with_geometry([ops.RandomFlip(), op])


@pytest.mark.parametrize(
    "move",
    [
        lambda image: np.roll(image, 1, 0),
        lambda image: np.pad(image, [(0, 0), (2, 0), (0, 0)], "reflect")[:, :-2],
        lambda image: cv2.warpAffine(image, np.float32([[1, 0, 4.5], [0, 1, 0]]), (128, 128)),
        lambda image: cv2.warpAffine(image, cv2.getRotationMatrix2D((64, 64), 6, 1), (128, 128)),
    ],
    ids=["one row", "padded and cropped", "between pixels", "a slight turn"],
)
def test_a_transform_that_moves_pixels_only_a_little_is_refused(move):
    with pytest.raises(ValueError, match="moves the image's pixels"):
        with_geometry([ops.Apply(move, input="image")], 128)


@pytest.mark.parametrize("side", [8, 64, 128])
@pytest.mark.parametrize(
    "change",
    [
        np.invert,
        lambda image: image[..., ::-1],
        lambda image: cv2.medianBlur(image, 5),
        lambda image: cv2.GaussianBlur(image, (0, 0), 3),
        lambda image: cv2.filter2D(image, -1, np.float32([[1, 1, 1, 1, 0, 0, 0]]) / 4),
        lambda image: cv2.imdecode(cv2.imencode(".jpg", image, (1, 20))[1], 1),
        lambda image: cv2.Canny(image, 50, 100),
        lambda image: np.concatenate([0 * image[:6], (image[6:] - image.mean()) / image.std()]),
        lambda image: image * (np.random.random((*image.shape[:2], 1)) < 0.1),
    ],
    ids=[
        "inverted",
        "swapped channels",
        "median",
        "blurred",
        "smeared",
        "compressed",
        "edges",
        "erased",
        "its own random numbers",
    ],
)
def test_a_transform_that_only_changes_levels_is_accepted(change, side):
    batch = with_geometry([ops.Apply(change, input="image")], side)
    assert (batch["to_original"] == np.eye(2, 3)).all()


def test_a_flip_that_updates_the_matrix_as_the_message_says_is_accepted():
    back = np.float32([[-1, 0, 32], [0, 1, 0], [0, 0, 1]])

    class Flip(grain.transforms.Map):
        def map(self, example):
            matrix = example["to_original"] @ back
            return example | {"image": example["image"][:, ::-1], "to_original": matrix}

    applies = [
        ops.Apply(np.fliplr, input="image"),
        ops.Apply(lambda m: m @ back, input="to_original"),
    ]
    for transforms in [Flip()], applies:
        assert digest(with_geometry(transforms)) == digest(with_geometry([ops.RandomFlip(1)]))


@pytest.mark.parametrize(("side", "factor"), [(224, 5), (224, 7), (256, 5), (256, 16)])
def test_pixelation_is_no_shift(side, factor):
    def pixelated(image):
        small = cv2.resize(image, (side // factor,) * 2, interpolation=cv2.INTER_NEAREST_EXACT)
        return cv2.resize(small, (side, side), interpolation=cv2.INTER_NEAREST_EXACT)

    assert with_geometry([ops.Apply(pixelated, input="image")], side)["image"].shape[1] == side
