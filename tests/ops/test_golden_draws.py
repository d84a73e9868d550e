"""Every random op still draws what it drew when it was released."""

import numpy as np
import pytest
from fixtures.make_draws import FILES, observe
from helpers import FIXTURES

from jaxdata import ops

CASES = [name for cases in FILES.values() for name in cases]
RELEASED = {key: v for file in FILES for key, v in np.load(FIXTURES / file).items()}

# OpenCV's builds may round a colour differently. Another draw moves it by tens of levels.
ROUNDED = ("ColorJitter", "RandAugment", "GaussianBlur", "RandomGrayscale", "TrivialAugment")


@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_the_released_results(name):
    seen = observe(name)
    assert sorted(seen) == sorted(key for key in RELEASED if key.startswith(f"{name}/"))
    for key, values in seen.items():
        levels = 2 if name.startswith(ROUNDED) and key.endswith("/image") else 1e-6
        np.testing.assert_allclose(values, RELEASED[key], rtol=0, atol=levels, err_msg=key)


def test_every_random_op_is_pinned():
    fixed = {"Cast", "CenterCrop", "CenterFractionCrop", "Flatten", "Normalize", "OneHot", "Resize"}
    fixed |= {"Apply", "PadToSize", "ResizeToFit", "ResizeToCover", "ResizeToPatches", "Patchify"}
    fixed |= {"Of", "CenterFrames", "UniformFrames"}
    fixed |= {"RandomFrames"}  # which needs clips, and is pinned among their tests
    assert set(ops.__all__) - fixed <= {name.split()[0] for name in CASES}
