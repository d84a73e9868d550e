import numpy as np
import pytest

from jaxdata.imaging.stack import Cuts, Stack


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 13])
def test_cuts_equal_numpys_padding_slicing_and_flipping(dtype, channels):
    rng = np.random.default_rng(channels)
    for _ in range(20):
        size, cut = rng.integers(1, 24, (2, 2)).tolist()
        images = rng.integers(0, 256, (5, *size, channels)).astype(dtype)
        rows, fill = rng.integers(0, 5, 40), tuple(range(7, 7 + channels))
        places = np.hstack([rng.integers(-25, 25, (40, 2)), rng.integers(0, 2, (40, 2))])
        places[:30, :2] //= 8
        padded = np.full((5, 100, 100, channels), fill, dtype)
        padded[:, 30 : 30 + size[0], 30 : 30 + size[1]] = images
        got = Stack(images, rows).cut(Cuts(places, tuple(cut), fill), slice(None))
        for image, row, (top, left, *flips) in zip(got, rows, places, strict=True):
            crop = padded[row, 30 + top :, 30 + left :][: cut[0], : cut[1]]
            np.testing.assert_array_equal(image, np.flip(crop, np.flatnonzero(flips)))
