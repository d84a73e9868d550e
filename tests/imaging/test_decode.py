import io
import struct
import zlib

import numpy as np
import pytest
from helpers import by_pillow, drawn, encoded, mean_error
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from programs.jpegs import drawn_photo

import jaxdata as jd
from jaxdata import ops
from jaxdata.imaging.decode import open_image
from jaxdata.imaging.facts import verify

IMAGE = drawn(37, 53)


def read(data, color="rgb", exif=True):
    return open_image(data, color, exif).pixels()


def with_orientation(image, orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image, format, exif=exif)


@pytest.mark.parametrize(
    "kind",
    [
        *("JPEG RGB", "JPEG L", "JPEG CMYK", "PNG RGBA", "PNG LA", "PNG P", "PNG 1", "GIF P"),
        *("WEBP RGB", "BMP RGB", "TIFF RGB", "TIFF CMYK", "PPM RGB"),
    ],
)
def test_every_format_and_mode_is_read_by_content_in_any_colour(kind):
    format, mode = kind.split()
    data = encoded(Image.fromarray(IMAGE).convert(mode), format)
    np.testing.assert_array_equal(read(data), by_pillow(data))
    np.testing.assert_array_equal(read(data, "bgr"), by_pillow(data)[..., ::-1])
    assert mean_error(read(data, "gray")[..., 0], by_pillow(data, "L")) < 0.5


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_an_unknown_colour_is_refused(format):
    with pytest.raises(ValueError, match="color must be one of 'rgb', 'bgr', 'gray', 'native'"):
        open_image(encoded(IMAGE, format), "grey")


@pytest.mark.parametrize("format", ["GIF", "MPO", "TIFF"])
def test_the_first_frame_is_read(format):
    data = encoded(IMAGE, format, save_all=True, append_images=[Image.fromarray(~IMAGE)])
    assert mean_error(read(data), IMAGE) < 8


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bits_are_scaled(format):
    levels = np.array([[0, 257, 32896, 65535]], np.uint16)
    assert read(encoded(levels, format), "gray").ravel().tolist() == [0, 1, 128, 255]


def test_alpha_is_dropped():
    clear = np.dstack([IMAGE, np.zeros(IMAGE.shape[:2], np.uint8)])
    np.testing.assert_array_equal(read(encoded(clear, "PNG")), IMAGE)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(format, orientation):
    data = with_orientation(IMAGE, orientation, format)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    np.testing.assert_array_equal(read(data), upright)
    np.testing.assert_array_equal(read(data, exif=False), by_pillow(data))
    box = 2, 5, 11, 30
    np.testing.assert_array_equal(open_image(data).read(box).crop(box).pixels, upright[2:11, 5:30])


@pytest.mark.parametrize("color", ["rgb", "native"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_once_and_only_if_asked(orientation, color):
    data = with_orientation(IMAGE, orientation, "TIFF")
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(read(data, color), upright)
    np.testing.assert_array_equal(read(data, color, exif=False), IMAGE)


@given(st.data(), st.integers(1, 90), st.integers(1, 40), st.sampled_from([0, 1, 2]), st.booleans())
def test_the_top_rows_equal_those_of_a_full_decode(data, height, width, subsampling, progressive):
    file = encoded(drawn(height, width), subsampling=subsampling, progressive=progressive)
    box = 0, 0, data.draw(st.integers(1, height)), width
    pixels = open_image(file).read(box).crop(box).pixels
    np.testing.assert_array_equal(pixels, by_pillow(file)[: box[2]])


@pytest.fixture(scope="module", params=["drawn", "real"])
def mosaic(request):
    """25 photos as one image, which is large enough to be shrunk while it is decoded."""
    if request.param == "real":
        files = sorted(request.getfixturevalue("photos").glob("*/*"))
    else:
        files = [io.BytesIO(drawn_photo(seed)) for seed in range(25)]
    image = Image.new("RGB", (2003, 1501))
    for (x, y), file in zip(np.ndindex(5, 5), files, strict=False):
        image.paste(Image.open(file).resize((500, 375)), (x * 500, y * 375))
    return image


@pytest.mark.parametrize("orientation", [1, 6], ids=["upright", "turned"])
@pytest.mark.parametrize("size", [48, 100, 224])
def test_dct_scaling_stays_close_to_pillow(mosaic, size, orientation):
    data = with_orientation(mosaic, orientation)
    image = jd.Loader([data], [ops.Resize((size, size))], batch_size=8).host_batches[0]["image"][0]
    full = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert mean_error(image, full.resize((size, size), Image.BILINEAR)) <= 1.5


@pytest.mark.parametrize(
    "ending", [b"\xff\xd9 trailer", b"\0\0 junk \xff\xd9"], ids=["after it", "before it"]
)
def test_junk_around_the_end_marker_is_read(ending):
    data = encoded(IMAGE)
    np.testing.assert_array_equal(read(data[:-2] + ending), by_pillow(data))
    verify(open_image(data[:-2] + ending))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "WEBP", "BMP"])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.95])
def test_a_cut_file_is_caught_whatever_the_crop(format, share):
    data = encoded(drawn(200, 200), format)
    with pytest.raises(jd.DataError):
        open_image(data[: int(share * len(data))]).read((0, 0, 4, 4))


def test_a_thumbnails_end_marker_does_not_hide_a_cut():
    data = encoded(drawn(200, 200), comment=encoded(IMAGE))
    with pytest.raises(jd.DataError, match="truncated"):
        open_image(data[:-500])


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "empty"), (b"\n<!DOCTYPE html>", "HTML"), (b"hello", "not an image")],
    ids=["empty", "web page", "text"],
)
def test_what_is_no_image_says_so(data, cause):
    with pytest.raises(jd.DataError, match=cause):
        read(data)


def test_damage_in_the_middle_reads_the_same_each_time_and_fails_verification():
    data = encoded(drawn(200, 200))
    damaged = data[:2000] + data[3000:]
    first = read(damaged).copy()
    read(encoded(~drawn(200, 200)))
    np.testing.assert_array_equal(read(damaged), first)
    with pytest.raises(jd.DataError, match="damaged"):
        verify(open_image(damaged))


def test_a_jpeg_that_claims_too_many_pixels_is_refused():
    data = encoded(IMAGE).replace(struct.pack(">HH", 37, 53), struct.pack(">HH", 60_000, 60_000), 1)
    with pytest.raises(jd.DataError, match="limit of"):
        open_image(data)


def test_a_png_that_claims_too_many_pixels_is_refused():
    data = encoded(IMAGE, "PNG")
    chunk = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    with pytest.raises(jd.DataError, match="limit of"):
        open_image(data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:])


def test_pngsuite(real_data):
    expected = np.load(real_data / "images/pngsuite/expected.npz")
    assert len(expected) == 161
    for name, pixels in expected.items():
        data = (real_data / "images/pngsuite" / name).with_suffix(".png").read_bytes()
        assert np.abs(read(data).astype(int) - pixels).max() <= 1, name


def test_other_projects_odd_files(real_data):
    folders = ("exif", "pillow", "zune", "mozjpeg")
    files = [file for name in folders for file in (real_data / "images" / name).glob("*.*")]
    assert len(files) > 40
    for file in files:
        if file.name.startswith(("truncated", "incomplete", "testorig12")):
            with pytest.raises(jd.DataError):
                read(file.read_bytes())
        elif file.name.startswith("16bit"):
            assert mean_error(read(file.read_bytes())[..., 0], np.array(Image.open(file)) / 257) < 1
        else:
            expected = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
            assert mean_error(read(file.read_bytes()), expected) < 0.1, file
