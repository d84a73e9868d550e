"""A decoded window is the same crop of libjpeg-turbo's full decode, bit for bit."""

import io
import random

import numpy as np
import pytest
import simplejpeg
from helpers import FIXTURES, by_pillow, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from programs.jpegs import (
    COMMON,
    SAMPLINGS,
    decoded,
    decoded_together,
    drawn_photo,
    is_windowed,
    jpeg,
    lossless,
    marks_of,
    opened,
    progressive,
    random_box,
    resized_crops,
    turned,
)

import jaxdata as jd
from jaxdata import ops
from jaxdata.imaging.jpeg.header import READY, read_headers
from jaxdata.imaging.picture import Patch
from jaxdata.system.blobs import Blobs

pytestmark = pytest.mark.kernels

LAYOUTS = st.fixed_dictionaries(
    {
        "height": st.integers(1, 200),
        "width": st.integers(1, 300),
        "sampling": st.sampled_from(SAMPLINGS),
        "quality": st.integers(1, 100),
        "restarts": st.sampled_from([0, 0, 1, 2, 3, 7, 19, 1000]),
        "optimised": st.booleans(),
        "grain": st.sampled_from([0, 0.2, 1]),
    }
)
with_and_without_restarts = pytest.mark.parametrize(
    "restarts", [0, 5], ids=["no restarts", "restarts"]
)


def assert_windows_match(data, full, marks, rng, count=6, reduction=1, color="rgb"):
    """Returns how many were decoded without the rest of the image."""
    jpegs, windowed = opened(data, marks, color), 0
    for _ in range(count):
        top, left, bottom, right = box = random_box(rng, *jpegs.sizes[0].tolist())
        patch = decoded(jpegs, box, reduction)
        expected = full[
            top // reduction : -(-bottom // reduction), left // reduction : -(-right // reduction)
        ]
        np.testing.assert_array_equal(patch.crop(box).pixels, expected, err_msg=str(box))
        windowed += is_windowed(patch, jpegs)
    return windowed


@settings(max_examples=600)
@given(LAYOUTS, st.integers(1, 40), st.integers(0, 2**32))
def test_any_layout_and_window(layout, spacing, seed):
    data = jpeg(**layout, seed=seed)
    marks = marks_of(data, spacing)
    assert bool(marks) == (layout["sampling"] in COMMON)
    assert_windows_match(data, by_pillow(data), marks, random.Random(seed))
    assert_windows_match(data, by_pillow(data), b"", random.Random(seed))
    assert_windows_match(data, by_pillow(data), None, random.Random(seed), 2)


@settings(max_examples=200)
@given(
    LAYOUTS,
    st.sampled_from([2, 4, 8]),
    st.sampled_from(["rgb", "bgr", "gray"]),
    st.integers(0, 2**32),
)
def test_at_reduced_scales_and_in_each_colour(layout, reduction, color, seed):
    height, width = layout["height"] + 64, layout["width"] + 64
    data = jpeg(**layout | {"height": height, "width": width}, seed=seed)
    sizes = {"min_height": -(-height // reduction), "min_width": -(-width // reduction)}
    full = simplejpeg.decode_jpeg(data, color, **sizes)
    assert_windows_match(data, full, marks_of(data, 3), random.Random(seed), 6, reduction, color)


@pytest.mark.parametrize("sampling", COMMON)
@with_and_without_restarts
@pytest.mark.parametrize("optimised", [False, True], ids=["standard tables", "optimised tables"])
def test_only_the_blocks_around_a_window_are_decoded(sampling, restarts, optimised):
    data = jpeg(320, 320, sampling, restarts=restarts, optimised=optimised)
    patch = decoded(opened(data, marks_of(data)), (200, 200, 210, 210))
    assert patch[1:] == (200, 200, 1) and patch.pixels.shape == (10, 10, 3)
    start = read_headers(Blobs.of([data]))["scan"][0]
    headless = data[:start] + bytes(500) + data[start + 500 :]  # which no window down there reads
    again = decoded(opened(headless, marks_of(data)), (200, 200, 210, 210))
    np.testing.assert_array_equal(again.pixels, patch.pixels)


@pytest.mark.parametrize("color", ["rgb", "gray"])
def test_a_run_of_unlike_files_shares_the_lanes(color):
    rng = random.Random(0)
    files = [
        jpeg(*rng.sample(range(40, 300), 2), rng.choice(SAMPLINGS), 95, n % 3, n % 2, seed=n)
        for n in range(60)
    ]
    files[7], files[8] = progressive(files[7]), files[8][:700] + files[8][900:]
    marks = [marks_of(data) if rng.random() < 0.5 else b"" for data in files]
    fulls = [Patch(simplejpeg.decode_jpeg(data, color, strict=False)) for data in files]
    boxes = [random_box(rng, *full.pixels.shape[:2]) for full in fulls]
    expected = [full.crop(box).pixels.tobytes() for full, box in zip(fulls, boxes, strict=True)]
    assert decoded_together(files, marks, boxes, color) == expected


@pytest.mark.parametrize("sampling", COMMON)
def test_a_file_larger_than_a_lanes_buffer(sampling):
    data = jpeg(700, 900, sampling, 100, grain=1)
    for marks in (b"", marks_of(data)):
        assert assert_windows_match(data, by_pillow(data), marks, random.Random(0)) == 6


@settings(max_examples=60)
@given(LAYOUTS, st.integers(0, 2**32))
def test_skip_tables_pass_over_what_lies_before_a_window(layout, seed):
    """These files are large enough for them, and fill their blocks to any length."""
    layout |= {"height": 400, "width": 520, "quality": 50 + layout["quality"] // 2}
    data = jpeg(**layout, seed=seed)
    windowed = assert_windows_match(data, by_pillow(data), b"", random.Random(seed))
    assert windowed or layout["sampling"] not in COMMON
    assert_windows_match(data, by_pillow(data), marks_of(data), random.Random(seed), 2)


def test_the_marks_of_a_released_pack_are_those_found_today():
    source = jd.load(FIXTURES / "pack-v2/original")
    stored = {p.encoded(): p.marks for p in map(source.picture, range(len(source))) if p.marks}
    assert stored and stored == {data: marks_of(data) for data in stored}


@with_and_without_restarts
def test_a_window_needs_no_marks(restarts):
    data = jpeg(320, 320, restarts=restarts)
    assert assert_windows_match(data, by_pillow(data), b"", random.Random(0), 40) == 40


@pytest.mark.parametrize("orientation", range(1, 9))
def test_under_exif_orientation(orientation):
    data = turned(jpeg(150, 203), orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert assert_windows_match(data, upright, marks_of(data), random.Random(0), 30) == 30


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(jpeg(200, 200)[:2000] + jpeg(200, 200)[5000:], id="a gap"),
        pytest.param(progressive(jpeg(200, 200)), id="progressive"),
        pytest.param(
            jpeg(200, 200, restarts=4).replace(b"\xff\xd3", b"\xff\xd4", 1), id="a wrong restart"
        ),
    ],
)
def test_a_file_that_does_not_parse_cleanly_gets_no_marks(data):
    assert marks_of(data) == b""


@pytest.mark.parametrize("seed", range(3))
def test_a_drawn_photo(seed):
    data = drawn_photo(seed)
    assert assert_windows_match(data, by_pillow(data), marks_of(data), random.Random(seed), 8)


def test_every_real_jpeg(real_data):
    files = [
        file for file in real_data.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg", ".mpo")
    ]
    rng, ready, windowed = random.Random(0), 0, 0
    for data in (file.read_bytes() for file in sorted(files) if file.is_file()):
        if read_headers(Blobs.of([data]))["status"][0] == READY:
            try:
                full = opened(data)[0].pixels()
            except jd.DataError:
                continue
            ready += 1
            assert_windows_match(data, full, b"", rng, 2)
            windowed += assert_windows_match(data, full, marks_of(data), rng, 8) == 8
    assert windowed > 0.85 * ready > 250


def test_a_large_lossless_jpeg_is_never_shrunk_into_a_small_buffer(tmp_path):
    write(tmp_path / "a/0.jpg", lossless(1000, 1400))
    batch = jd.Loader(jd.FolderSource(tmp_path), [ops.Resize((32, 32))], batch_size=8, epochs=2)[0]
    assert (np.asarray(batch["image"]) == 128).all()


@pytest.mark.parametrize("case", ["large-lossless-jpeg", "grey-lossless-jpeg"])
def test_the_reported_lossless_jpegs(real_data, case):
    source = jd.FolderSource(real_data / "reported" / case)
    batch = jd.Loader(source, [ops.Resize((32, 32))], batch_size=8).host_batches[0]
    expected = Image.open(source.locate(0)).convert("RGB").resize((32, 32), Image.BILINEAR)
    np.testing.assert_array_equal(batch["image"][0], expected)


@pytest.mark.parametrize("seed", [30, 47])
def test_windows_that_are_resampled_at_once_equal_libjpegs_beside_turned_and_odd_files(seed):
    files = [jpeg(90 + n, 140 - n, sampling, seed=n) for n, sampling in enumerate(SAMPLINGS)]
    files += [*(turned(files[n % 4], n) for n in range(1, 9)), progressive(files[1]), *files]
    assert resized_crops(files, seed) == resized_crops(files, seed, by_libjpeg=True)
