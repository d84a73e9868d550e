import numpy as np
from helpers import by_pillow, drawn, mean_error, noise
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdata.imaging.jpeg import tiles


def jpeg_in(record):
    return record[record.index(b"\xff\xd8\xff\xe0") :]


@settings(max_examples=400)
@given(st.data(), st.integers(1, 150), st.integers(1, 200), st.sampled_from([1, 3]))
def test_a_tiled_read_equals_the_crop_of_a_full_decode(data, height, width, channels):
    record = tiles.encode(noise(height, width, channels), data.draw(st.integers(1, 100)))
    top, left = (data.draw(st.integers(0, side - 1)) for side in (height, width))
    bottom, right = data.draw(st.integers(top + 1, height)), data.draw(st.integers(left + 1, width))
    box = top, left, bottom, right
    pixels = tiles.TiledPicture(memoryview(record), "rgb").read(box).crop(box).pixels
    np.testing.assert_array_equal(pixels, by_pillow(jpeg_in(record))[top:bottom, left:right])


def test_only_the_tiles_under_a_window_are_decoded():
    image = drawn(320, 320)
    patch = tiles.TiledPicture(memoryview(tiles.encode(image, 90)), "rgb").read(
        (100, 100, 110, 110)
    )
    assert (patch.top, patch.left, patch.pixels.shape) == (96, 96, (16, 32, 3))
    assert mean_error(patch.pixels, image[96:112, 96:128]) < 4
