"""A window of a TIFF is the same crop of all of it, and only its own tiles or strips are read."""

import io
import random

import numpy as np
import pytest
import tifffile
from helpers import drawn, noise, write
from PIL import Image, ImageOps
from programs.jpegs import random_box

import jaxdata as jd
from jaxdata import ops
from jaxdata.imaging.decode import from_pillow, open_image

TILED = {"tile": (256, 128), "compression": "zlib"}
LAYOUTS = {
    "tiles": TILED,
    "plain tiles": {"tile": (64, 64)},
    "strips": {"rowsperstrip": 37, "compression": "lzw", "predictor": True},
    "one plain strip": {"byteorder": ">"},
    "planes": {"planarconfig": "separate", **TILED},
    "plain planes": {"planarconfig": "separate"},
}
PHOTO = drawn(1030, 1100, 0) ^ noise(1030, 1100, 3) // 16


def saved(pixels, **options):
    if options.get("planarconfig") == "separate":
        pixels = np.moveaxis(pixels, -1, 0)
    options.setdefault("photometric", "rgb" if pixels.ndim == 3 else "minisblack")
    tifffile.imwrite(stream := io.BytesIO(), pixels, **options)
    return stream.getvalue()


def assert_windows_match(picture, expected):
    rng = random.Random(0)
    np.testing.assert_array_equal(picture.pixels(), expected)
    for _ in range(5):
        top, left, bottom, right = box = random_box(rng, *expected.shape[:2])
        patch = picture.read(box)
        assert patch[1:] == (top, left, 1)
        np.testing.assert_array_equal(patch.pixels, expected[top:bottom, left:right])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "color"), [("uint8", "rgb"), ("uint16", "native")])
def test_each_layout(layout, dtype, color):
    pixels = PHOTO.astype(dtype) * (1 if dtype == "uint8" else 251)
    assert_windows_match(open_image(saved(pixels, **LAYOUTS[layout]), color), pixels)


@pytest.mark.parametrize("kind", ["grey", "alpha", "16 bits", "16 bits of grey", "JPEG"])
def test_a_large_one_has_the_pixels_that_pillow_gives(kind):
    deep = PHOTO * np.uint16(256) + noise(*PHOTO.shape)
    pixels = {"grey": PHOTO[..., 0], "alpha": PHOTO[..., [0, 1, 2, 0]], "JPEG": PHOTO}.get(
        kind, deep if kind == "16 bits" else deep[..., 0]
    )
    data = saved(pixels, **TILED | ({"compression": "jpeg"} if kind == "JPEG" else {}))
    expected = from_pillow(Image.open(io.BytesIO(data)), "bgr", True, data).pixels()
    assert_windows_match(open_image(data, "bgr"), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_under_each_orientation(orientation):
    (image := Image.fromarray(PHOTO)).getexif()[274] = orientation
    data = saved(PHOTO, **TILED, extratags=[(274, "H", 1, orientation)])
    assert_windows_match(open_image(data), np.asarray(ImageOps.exif_transpose(image)))
    assert_windows_match(open_image(data, exif=False), PHOTO)


@pytest.mark.parametrize("color", ["rgb", "native"])
def test_a_cut_file_fails_whatever_the_crop(color):
    with pytest.raises(jd.DataError, match="truncated"):
        open_image(saved(PHOTO, **TILED)[:-9], color)


def test_a_large_file_on_disk_is_not_read_whole(tmp_path, monkeypatch):
    write(tmp_path / "a/0.TIF", saved(PHOTO, **TILED))
    loader = jd.Loader(jd.FolderSource(tmp_path), [ops.CenterCrop(100)], batch_size=8)
    monkeypatch.setattr("jaxdata.system.places.File.read", None)
    monkeypatch.setattr("jaxdata.system.local_reads.read_ranges", None)
    np.testing.assert_array_equal(loader.host_batches[0]["image"][0], PHOTO[465:565, 500:600])


def test_a_slide_past_the_limit_gives_crops_and_refuses_to_be_read_whole(tmp_path):
    file, tile = write(tmp_path / "a/slide.tif"), noise(512, 512, 3)
    tiles = (tile if number in (0, 40 * 80 + 40) else None for number in range(80 * 80))
    tifffile.imwrite(
        file, tiles, shape=(40960, 40960, 3), dtype="uint8", **TILED | {"tile": (512, 512)}
    )
    source, expected = jd.FolderSource(tmp_path), np.zeros((200, 200, 3), np.uint8)
    expected[100:, 100:] = tile[:100, :100]
    with iter(jd.Loader(source, [ops.CenterCrop(200)], batch_size=8)) as batches:
        np.testing.assert_array_equal(next(batches)["image"][0], expected)
        assert batches.get_state()["step"] == 1
    with pytest.raises(jd.DataError, match="more than the limit"):
        jd.Loader(source, [ops.Resize((8, 8))], batch_size=8)[0]
