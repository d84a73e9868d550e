"""Images that are not 8-bit RGB."""

import io
import tracemalloc

import cv2
import jax.numpy as jnp
import numpy as np
import pytest
import tifffile
from helpers import digests, noise, write
from PIL import Image

import jaxdata as jd
from jaxdata import ops

RNG = np.random.default_rng(0)
LATENTS = RNG.normal(size=(8, 12, 12, 16)).astype(np.float32)
DEEP = RNG.integers(65536, size=(10, 14, 13), dtype=np.uint16)


def images(source, transforms=()):
    return np.asarray(jd.Loader(source, transforms, batch_size=8)[0]["image"])


@pytest.mark.parametrize("dtype", ["float32", "float16", jnp.bfloat16, "int16", "uint16", "int8"])
def test_crops_and_flips_move_any_type_as_they_move_bytes(dtype):
    levels = noise(8, 12, 12, 5) // 2
    transforms = [ops.RandomCrop(12, padding=3, fill=7), ops.RandomFlip(), ops.RandomVerticalFlip()]
    expected = np.concatenate(
        [images(jd.ArraySource(levels[..., c]), transforms) for c in range(5)], 3
    )
    for source in (jd.ArraySource(levels.astype(dtype)), list(levels.astype(dtype))):
        np.testing.assert_array_equal(
            images(source, transforms), expected.astype(dtype), strict=True
        )


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("size", [(5, 7), (30, 9)], ids=["smaller", "taller"])
def test_resizing_floats_and_deep_integers_matches_pillow(method, size):
    def by_pillow(image):
        planes = [Image.fromarray(np.float32(plane)) for plane in np.moveaxis(image, 2, 0)]
        return np.dstack([p.resize(size[::-1], Image.Resampling[method.upper()]) for p in planes])

    resize = ops.Resize(size, interpolation=method)
    np.testing.assert_allclose(
        images(jd.ArraySource(LATENTS), [resize])[3], by_pillow(LATENTS[3]), atol=1e-5
    )
    np.testing.assert_allclose(resize.map(DEEP), by_pillow(DEEP).clip(0, 65535), atol=0.51)
    assert resize.map(DEEP).dtype == np.uint16


@pytest.mark.parametrize(
    ("pixels", "scale"),
    [(LATENTS * 9 + 1500, 1), (np.stack([DEEP] * 8), 65535)],
    ids=["float32", "uint16"],
)
def test_statistics_and_normalize(pixels, scale):
    source, exact = jd.ArraySource(pixels), pixels.astype(float) / scale
    mean, std = jd.stats(source)
    np.testing.assert_allclose(
        [mean, std], [exact.mean((0, 1, 2)), exact.std((0, 1, 2))], rtol=1e-9
    )
    np.testing.assert_allclose(
        images(source, [ops.Normalize(mean, std)]), (exact - mean) / std, atol=1e-4
    )
    np.testing.assert_allclose(
        images(source, [ops.Normalize(0, 1, scale=10)]), pixels / 10, rtol=1e-6
    )


def test_a_mean_on_the_wrong_scale_is_refused():
    with pytest.raises(ValueError, match="divide 1500 by 65535, or pass scale=1"):
        images([DEEP] * 8, [ops.Normalize(1500, 300)])
    with pytest.raises(ValueError, match="divide 123 by 255"):
        images(jd.ArraySource(noise(8, 4, 4, 3)), [ops.Normalize(123, 58)])


def test_floats_may_have_a_mean_on_the_scale_of_bytes():
    floats = jd.ArraySource(noise(8, 4, 4, 3).astype(np.float32))
    assert abs(images(floats, [ops.Normalize(*jd.stats(floats))]).std() - 1) < 0.01


def test_an_npy_file_is_mapped_and_not_loaded(tmp_path):
    pixels = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (20_000, 16, 16, 4))
    pixels[:8] = np.arange(8).reshape(8, 1, 1, 1)
    pixels.flush()
    images(jd.ArraySource(LATENTS))  # so that what a first batch imports is not counted
    tracemalloc.start()
    source = jd.load(tmp_path / "a.npy")
    batch = images(source, [ops.RandomCrop(16, padding=1), ops.CenterCrop(14)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.nbytes / 10
    np.testing.assert_array_equal(batch, pixels[:8, :14, :14])


def test_channels_first_is_asked_for_and_never_guessed():
    planes = np.moveaxis(LATENTS[..., :4], 3, 1)
    with pytest.raises(jd.DataError, match="channels_first=True for 4"):
        jd.ArraySource(planes)
    np.testing.assert_array_equal(
        images(jd.ArraySource(planes, channels_first=True)), LATENTS[..., :4]
    )


def tiff(pixels, **options):
    tifffile.imwrite(stream := io.BytesIO(), pixels, **{"photometric": "minisblack", **options})
    return stream.getvalue()


FILES = {
    "grey PNG": (cv2.imencode(".png", DEEP[..., 0])[1].tobytes(), DEEP[..., :1]),
    "colour PNG": (cv2.imencode(".png", DEEP[..., 2::-1])[1].tobytes(), DEEP[..., :3]),
    "13 bands": (tiff(DEEP, planarconfig="contig"), DEEP),
    "13 planes": (tiff(np.moveaxis(DEEP, 2, 0), planarconfig="separate", compression="zlib"), DEEP),
    "floats": (tiff(LATENTS[0], planarconfig="contig", byteorder=">"), LATENTS[0]),
}


@pytest.mark.parametrize("kind", FILES)
def test_files_keep_their_depth_and_channels_on_request(tmp_path, kind):
    data, expected = FILES[kind]
    write(tmp_path / "images/a/0.tif", data)
    source = jd.load(tmp_path / "images", color="native")
    np.testing.assert_array_equal(source[0]["image"], expected, strict=True)
    crop = {"transforms": [ops.RandomResizedCrop(6)], "batch_size": 8}
    for encoding in ("raw", "original"):
        jd.pack(source, tmp_path / encoding, encoding=encoding)
        assert digests(jd.Loader(jd.load(tmp_path / encoding), **crop)) == digests(
            jd.Loader(source, **crop)
        )
    with pytest.raises(ValueError, match='encoding="raw"'):
        jd.pack(source, tmp_path / "lossy", encoding="tiled")


def test_many_channels_are_never_taken_for_a_picture(tmp_path):
    write(tmp_path / "a/0.tif", FILES["13 bands"][0])
    with pytest.raises(jd.DataError, match='color="native"'):
        jd.load(tmp_path)[0]
