import numpy as np
import pytest
from fixtures.make_references import SIZES
from helpers import (
    FIXTURES,
    PROGRAMS,
    box_distance,
    by_pillow,
    drawn,
    encoded,
    mean_error,
    noise,
    run_python,
    write,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import blocks

import jaxdata as jd
from jaxdata import keys, ops
from jaxdata.batches.compiling import compile_views
from jaxdata.imaging.window import Window
from jaxdata.ops.base import Deterministic, GeometryOp
from jaxdata.samplers.steps import Order


def images_of(source, transforms):
    loader = jd.Loader(source, transforms, batch_size=-(-len(source) // 8) * 8)
    return loader.host_batches[0]["image"][: len(source)]


def planned(transforms, sizes):
    """The windows that a loader with seed 0 uses in its first batch."""
    row_keys = Order(len(sizes), len(sizes)).row_keys(0, np.arange(len(sizes)))
    (view,) = compile_views(transforms, jd.ArraySource(noise(1, 1, 1)))
    return view.first.plan(np.array(sizes), row_keys)


def test_golden_draws_of_a_resized_crop_and_a_flip():
    window = planned([ops.RandomResizedCrop(224), ops.RandomFlip()], [(375, 500)] * 3)
    assert np.hstack([window.origin, window.extent]).tolist() == [
        [13, 98, 308, 370],
        [88, 137, 220, 183],
        [9, 117, 334, 335],
    ]
    assert window.flip[:, 1].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("op", "size", "part", "expected"),
    [
        (ops.RandomCrop(32, padding=4), (32, 32), "offset", [[3, 0], [-2, -4], [0, -1]]),
        (ops.RandomDistortedCrop(8), (375, 500), "extent", [[204, 185], [296, 273]]),
        (ops.RandomResize(256, 480), (375, 500), "size", [[360, 480], [339, 452]]),
    ],
    ids=["RandomCrop", "RandomDistortedCrop", "RandomResize"],
)
def test_golden_draws_of_a_window(op, size, part, expected):
    assert getattr(planned([op], [size] * len(expected)), part).tolist() == expected


@given(st.data(), st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 3]))
def test_any_chain_of_crops_and_flips_equals_slicing(data, height, width, channels):
    images, transforms = noise(8, height, width, channels), []
    for kind in data.draw(st.lists(st.sampled_from(["random", "center", "h", "v"]), max_size=4)):
        if kind in "hv":
            transforms.append(ops.RandomFlip() if kind == "h" else ops.RandomVerticalFlip())
            continue
        padding = data.draw(st.integers(0, 3)) * (kind == "random")
        height, width = (data.draw(st.integers(1, side + 2 * padding)) for side in (height, width))
        fill = data.draw(st.sampled_from([0, 9, (1, 2, 3)[:channels]]))
        crop = ops.RandomCrop((height, width), padding=padding, fill=fill)
        transforms.append(crop if kind == "random" else ops.CenterCrop((height, width)))

    (view,), expected = compile_views(transforms, jd.ArraySource(noise(1, 1, 1))), list(images)
    row_keys = Order(8, 8).row_keys(0, np.arange(8))
    for step in [step for stage in (view.first, *view.later) for step in stage.steps]:
        expected = list(map(sliced, [step.op] * 8, expected, step.draws(row_keys)))
    for source in (jd.ArraySource(images), list(images)):  # all at once, and one at a time
        np.testing.assert_array_equal(images_of(source, transforms), expected)


def sliced(op, image, draws):
    if isinstance(op, ops.RandomFlip | ops.RandomVerticalFlip):
        return np.flip(image, int(isinstance(op, ops.RandomFlip))) if draws[0] < 0.5 else image
    if isinstance(op, ops.RandomCrop) and (pad := op.padding):
        canvas = np.full(np.add(image.shape, (2 * pad, 2 * pad, 0)), op.fill, np.uint8)
        canvas[pad:-pad, pad:-pad] = image
        image = canvas
    slack = np.subtract(image.shape[:2], op.size)
    top, left = (draws * (slack + 1) if len(draws) else np.round(slack / 2)).astype(int)
    return image[top : top + op.size[0], left : left + op.size[1]]


@pytest.mark.parametrize(
    ("library", "name", "op"),
    [
        ("torch", "resized crop", ops.RandomResizedCrop(8)),
        ("tensorflow", "distorted crop", ops.RandomDistortedCrop(8)),
    ],
    ids=["torchvision", "TensorFlow"],
)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_boxes_are_distributed_as_in_the_library_that_defines_them(library, name, op, size):
    draws = keys.uniform(keys.at(np.uint64(1), np.arange(20_000)), op.draws)
    window = op.plan(Window.whole(np.full((20_000, 2), size)), draws)
    percentiles = np.load(FIXTURES / f"{library}.npz")[f"{name} {size}"]
    assert box_distance(window.origin, window.extent, percentiles) < 0.02


def pillow_resized(image, size, method, box=None):
    cropped = Image.fromarray(image).crop(box)
    return np.asarray(cropped.resize(size[::-1], Image.Resampling[method.upper()]))


@pytest.mark.parametrize("size", [(20, 30), (100, 100), (7, 300), (400, 500), (12, 16)], ids=str)
@pytest.mark.parametrize("method", ["bilinear", "bicubic", "nearest"])
def test_resizing_a_drawn_image_equals_pillow(size, method):
    image = drawn(180, 240)
    resized = ops.Resize(size, interpolation=method).map(image)
    np.testing.assert_array_equal(resized, pillow_resized(image, size, method))


def drawn_photo(height, width, seed):
    """With sharp edges too, on which resamplers differ most."""
    image = drawn(height, width, seed)
    return np.where(blocks(height, width, seed, side=37)[..., None] < 4, ~image, image)


@pytest.fixture(scope="module")
def drawn_photos(tmp_path_factory):
    """JPEGs of the sizes and kinds that photos have. The first is shrunk while it is decoded."""
    folder = tmp_path_factory.mktemp("photos")
    sizes = [(1500, 2000), *[(375, 500), (500, 333), (213, 320), (480, 641), (150, 200)] * 3]
    for number, size in enumerate(sizes):
        image = drawn_photo(*size, number)
        kind = {"subsampling": 2 - number % 3, "progressive": number % 4 == 3}
        file = encoded(image[..., 0] if number == 5 else image, quality=90, **kind)
        write(folder / f"any/{number:02d}.jpg", file)
    return folder


@pytest.fixture(params=["drawn_photos", "photos"], ids=["drawn", "real"])
def source_and_originals(request):
    folder = request.getfixturevalue(request.param)
    source = jd.FolderSource(folder, exif=False)
    return source, [by_pillow(folder / name) for name in source.names]


def assert_within_the_tolerances(images, expected, originals, method):
    """Only a JPEG that may be shrunk while it is decoded may differ from Pillow at all."""
    errors = np.array([mean_error(*both) for both in zip(images, expected, strict=True)])
    is_large = np.array([image.shape[0] * image.shape[1] >= 1_000_000 for image in originals])
    assert (errors <= np.where(is_large & (method == "bilinear"), 1.5, 0)).all()
    assert errors.mean() <= 0.05


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_random_resized_crops_match_pillow(source_and_originals, method):
    source, originals = source_and_originals
    op = ops.RandomResizedCrop(224, interpolation=method)
    window = planned([op], [image.shape[:2] for image in originals])
    boxes = np.hstack([window.origin[:, ::-1], (window.origin + window.extent)[:, ::-1]]).tolist()
    expected = [
        pillow_resized(image, (224, 224), method, box)
        for image, box in zip(originals, boxes, strict=True)
    ]
    assert_within_the_tolerances(images_of(source, [op]), expected, originals, method)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_resize_and_centre_crop_match_pillow(source_and_originals, method):
    source, originals = source_and_originals
    resize, centres = ops.Resize(256, interpolation=method), []
    for image in originals:
        size = [int(256 * side / min(image.shape[:2])) for side in image.shape[:2]]
        expected = pillow_resized(image, size, method)
        np.testing.assert_array_equal(resize.map(image), expected)
        top, left = (round((side - 224) / 2) for side in size)
        centres.append(expected[top : top + 224, left : left + 224])
    images = images_of(source, [resize, ops.CenterCrop(224)])
    assert_within_the_tolerances(images, centres, originals, method)


@pytest.mark.parametrize("side", [224, 128, 64], ids=["a half", "a quarter", "an eighth"])
def test_a_jpeg_that_is_shrunk_while_it_is_decoded_stays_close_to_pillow(drawn_photos, side):
    file = (drawn_photos / "any/00.jpg").read_bytes()
    (image,) = images_of([file], [ops.Resize((side, side))])
    assert 0 < mean_error(image, pillow_resized(by_pillow(file), (side, side), "bilinear")) <= 1.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda window: window.resize(window.size // 2, "bilinear"), "resamples = True"),
        (lambda window: window.crop(window.each((-1, 0)), window.size), "declare `pads`"),
    ],
    ids=["resizes", "crops outside"],
)
def test_a_geometry_op_that_does_not_declare_what_it_does_is_refused(change, message):
    class Own(GeometryOp, Deterministic):
        def plan(self, window, draws):
            return change(window)

    with pytest.raises(ValueError, match=message):
        images_of(jd.ArraySource(noise(8, 9, 9)), [ops.Resize(8), Own()])


def test_shrinking_is_antialiased():
    stripes = np.tile(np.array([0, 255], np.uint8), (300, 150))
    assert np.abs(ops.Resize(100).map(stripes)[:, 1:-1] - 127.5).max() < 20


@pytest.mark.parametrize("size", [(1, 1), (5, 100), (400, 20)], ids=str)
def test_tiny_images_and_panoramas_give_the_right_shape(size):
    resized = [ops.Resize(16), ops.CenterCrop(16)]
    for transforms in ([ops.RandomResizedCrop(16)], [ops.RandomDistortedCrop(16)], resized):
        images = images_of([np.full((*size, 3), 77, np.uint8)] * 8, transforms)
        assert images.shape == (8, 16, 16, 3) and (images == 77).all()


def test_a_thin_image_is_never_drawn_at_its_whole_resized_length():
    assert float(run_python(PROGRAMS / "thin_images.py")) < 100  # MB; drawn whole, each takes 983


def test_a_centre_fraction_crop_takes_that_share_of_each_side():
    image = noise(20, 40, 3)
    crop = ops.CenterFractionCrop((0.5, 0.25)).map(image)
    np.testing.assert_array_equal(crop, image[5:15, 15:25])


def test_a_random_fraction_crop_reaches_every_place():
    image, rng = noise(20, 40, 3), np.random.default_rng(0)
    windows = {image[y : y + 18, x : x + 36].tobytes() for y in range(3) for x in range(5)}
    crops = [ops.RandomFractionCrop(0.9).random_map(image, rng) for _ in range(200)]
    assert {crop.tobytes() for crop in crops} == windows


def test_a_random_shorter_side_includes_both_limits():
    image, rng = noise(20, 40, 3), np.random.default_rng(0)
    shapes = {ops.RandomResize(8, 10).random_map(image, rng).shape[:2] for _ in range(50)}
    assert shapes == {(8, 16), (9, 18), (10, 20)}
