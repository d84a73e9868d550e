import numpy as np
import pytest

import jaxdata as jd
from jaxdata import fields, ops

STEPS = [
    ops.RandomFlip(),
    ops.RandomVerticalFlip(),
    ops.RandomQuarterTurn(),
    ops.RandomCrop(36, padding=6),
    ops.RandomResizedCrop(48, scale=(0.4, 1), interpolation="nearest"),
    ops.Resize((60, 44), interpolation="nearest"),
    ops.PadToSize(64, center=True),
    ops.RandomAffine(40),
]


@pytest.mark.parametrize("seed", range(24))
def test_a_point_stays_on_the_pixel_that_it_marks(seed):
    rng, image = np.random.default_rng(seed), np.zeros((48, 48, 1), np.uint8)
    points = np.array([[8.5, 8.5, 2], [24.5, 10.5, 1], [39.5, 36.5, 2], [20.5, 38.5, 0]])
    for number, (x, y, _) in enumerate(points.astype(int), 1):
        image[y - 4 : y + 5, x - 4 : x + 5] = number
    source = jd.ArraySource([image] * 16, fields={"points": fields.Points([points] * 16)})
    chain = [*(STEPS[n] for n in rng.choice(len(STEPS), 3, replace=False)), ops.PadToSize(64)]
    batch, seen = jd.Loader(source, chain, batch_size=16, seed=seed).host_batches[0], 0
    for result, own in zip(batch["image"], batch["points"], strict=True):
        for number, (x, y, visibility) in enumerate(own, 1):
            assert visibility in (0, points[number - 1, 2])
            seen += bool(visibility)
            # At a crop's edge, a turn may take the nearest pixel from outside.
            near = result[max(int(y) - 1, 0) : int(y) + 2, max(int(x) - 1, 0) : int(x) + 2]
            assert number in near if visibility else x == y == 0
    assert seen > 8


def test_a_flip_swaps_left_and_right_and_a_crop_hides_what_it_cuts_off():
    points = fields.Points([[[0, 1], [7, 2], [8, 3], [2, 4]]], flip_pairs=[(0, 1)])
    source = jd.ArraySource(np.zeros((1, 8, 8), np.uint8), fields={"points": points})

    def after(*transforms):
        return jd.Loader(source, transforms, batch_size=8)[0]["points"][0].tolist()

    assert after(ops.RandomFlip(1)) == [[1, 2, 1], [8, 1, 1], [0, 3, 1], [6, 4, 1]]
    assert after(ops.RandomFlip(1), ops.RandomFlip(1)) == after() == source[0]["points"].tolist()
    assert after(ops.CenterCrop((8, 6))) == [[0] * 3] * 3 + [[1, 4, 1]]
    assert ops.RandomFlip(1).random_map(source[0], np.random.default_rng())["points"][0, 0] == 1


def test_points_that_boxes_own_are_dropped_with_them():
    item = {
        "image": np.zeros((8, 8), np.uint8),
        "b": [[0, 0, 1, 1], [3, 3, 5, 5]],
        "p": [[0.5, 0.5, 2], [4, 4, 2]],
    }
    kinds = {"boxes": fields.Boxes("b", 3, labels=["points"]), "points": fields.Points("p")}
    batch = jd.Loader(jd.ExternalSource([item], fields=kinds), [ops.CenterCrop(4)], batch_size=8)[0]
    assert batch["points"][0].tolist() == [[[2, 2, 2]], [[0] * 3], [[0] * 3]]


@pytest.mark.parametrize("pairs", [[(0, 0)], [(0, 1), (1, 2)], [(0, 9)], [0, 1]])
def test_wrong_pairs_are_refused(pairs):
    with pytest.raises(ValueError, match="flip_pairs"):
        jd.ArraySource(
            np.zeros((1, 8, 8)), fields={"p": fields.Points([[[1, 1]] * 3], flip_pairs=pairs)}
        )
