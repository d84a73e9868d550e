"""Masks, boxes and other images go where their image goes."""

import dataclasses

import grain
import jax
import numpy as np
import pytest
from fixtures.make_references import AFFINES
from helpers import FIXTURES, drawn
from scenes import blocks, scenes

import jaxdata as jd
from jaxdata import fields, ops
from jaxdata.ops.base import Deterministic, op

NEAREST = {"interpolation": "nearest"}
CROPS = ops.CenterCrop((25, 28)), ops.RandomCrop(27)
GEOMETRY = [
    ops.Resize(71, **NEAREST),
    ops.Resize((50, 83), **NEAREST),
    ops.RandomResize(48, 90, **NEAREST),
    ops.ResizeToFit(90, **NEAREST),
    ops.PadToSize((90, 75), fill=255),
    ops.PadToSize(91, fill=255, center=True),
    *CROPS,
    ops.RandomCrop(45, padding=14, fill=255),
    ops.CenterFractionCrop(0.9),
    ops.RandomFractionCrop((0.8, 0.9)),
    ops.RandomResizedCrop((48, 56), scale=(0.4, 1), **NEAREST),
    ops.RandomDistortedCrop(52, scale=(0.4, 1), **NEAREST),
    ops.RandomFlip(),
    ops.RandomVerticalFlip(),
    ops.RandomQuarterTurn(),
    ops.RandomAffine(180, (0.2, 0.2), (0.7, 1.2), (-15, 15, -15, 15), fill=255),
    ops.RandomApply([ops.RandomFlip(1.0), ops.RandomAffine(20, fill=255)]),
    ops.RandomChoice([[ops.RandomCrop(36, padding=9, fill=255), ops.RandomFlip()], None]),
]
CHAINS = {repr(one)[:40]: [one] for one in GEOMETRY}
for seed in range(40):
    others = [one for one in GEOMETRY if one != CROPS[seed % 2]]  # the second might not fit
    CHAINS[f"chain {seed}"] = list(np.random.default_rng(seed).choice(others, 4, replace=False))
EVERY_CHAIN = pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)


def each_example(source, transforms):
    """One at a time, as their sizes may differ."""
    batches = jd.Loader(source, transforms, batch_size=1, sharding=jax.devices()[0]).host_batches
    return [{key: value[0] for key, value in batches[n].items()} for n in range(len(source))]


@EVERY_CHAIN
def test_a_mask_equals_its_own_image_under_nearest(chain):
    masks = np.stack([blocks(61, 77, seed, side=1) for seed in range(6)])
    kinds = {
        "bytes": fields.Segmentation(masks),
        "wide": fields.Segmentation(masks.astype(np.int64) * 1000, ignore=255_000),
        "copy": fields.Image(masks),
    }
    for example in each_example(jd.ArraySource(masks, fields=kinds), chain):
        np.testing.assert_array_equal(example["bytes"], example["image"][..., 0])
        np.testing.assert_array_equal(example["wide"], example["bytes"] * np.int32(1000))
        np.testing.assert_array_equal(example["copy"], example["image"])


@EVERY_CHAIN
def test_a_box_stays_within_a_pixel_of_its_rectangle(chain):
    """The rectangles are drawn 24 times as large, or a turned corner would cover no whole pixel."""
    boxes = np.array([[2, 3, 14, 17], [20, 8, 55, 25], [30, 30, 41, 58], [60, 40, 77, 61]])
    large = np.zeros((24 * 61, 24 * 77), np.uint8)
    for label, (x0, y0, x1, y1) in enumerate(24 * boxes, 1):
        large[y0:y1, x0:x1] = label
    kinds = {
        "large": fields.Image([large] * 3),
        "boxes": fields.Boxes([boxes] * 3, 5),
        "box_labels": [[1, 2, 3, 4]] * 3,
    }
    source = jd.ArraySource(np.zeros((3, 61, 77), np.uint8), fields=kinds)
    for example in each_example(source, chain):
        labels = example["box_labels"].tolist()
        for label in range(1, 5):
            y, x = np.nonzero(example["large"][..., 0] == label)
            box = example["boxes"][labels.index(label)] if label in labels else np.zeros(4)
            if len(x):
                drawn_box = np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]) / 24
                np.testing.assert_allclose(box, drawn_box, atol=1)
            else:
                assert min(box[2:] - box[:2]) < 0.5
        count = sum(label > 0 for label in labels)
        assert labels == [*sorted(labels[:count]), *[-1] * (5 - count)]
        assert not example["boxes"][count:].any()


TORCHVISION = {
    "crop": ops.CenterCrop((21, 18)),
    "flip": ops.RandomFlip(1),
    "vertical flip": ops.RandomVerticalFlip(1),
    "shrink": ops.Resize((23, 37), **NEAREST),
    "enlarge": ops.Resize(97, **NEAREST),
    "fit": ops.ResizeToFit(50, **NEAREST),
    "pad": ops.PadToSize(90),
    "quarter": ops.RandomQuarterTurn([1]),
    **{name: ops.RandomAffine(**arguments) for name, arguments in AFFINES.items()},
}


@pytest.mark.parametrize("name", TORCHVISION)
def test_fixed_geometry_agrees_with_torchvision(name):
    theirs = np.load(FIXTURES / "v2.npz")
    kinds = {
        "own": fields.Segmentation([theirs["mask"]]),
        "boxes": fields.Boxes([theirs["boxes"]], 3),
    }
    (ours,) = each_example(jd.ArraySource(theirs["image"][None], fields=kinds), [TORCHVISION[name]])
    np.testing.assert_allclose(ours["boxes"], theirs[f"{name}/boxes"], atol=1e-3)
    shares = 0.002 if name in AFFINES else 0  # of pixels, which may round the other way
    assert (ours["image"] != theirs[f"{name}/image"]).mean() <= shares
    is_other = ours["own"] != theirs[f"{name}/mask"]
    if isinstance(TORCHVISION[name], ops.Resize | ops.ResizeToFit):
        # Where a centre lies exactly between two pixels, torchvision's masks and images differ.
        rows, columns = (
            (2 * np.arange(new) + 1) * old % (2 * new) != 0
            for old, new in zip(theirs["mask"].shape, is_other.shape, strict=True)
        )
        is_other = is_other[rows][:, columns]
    assert is_other.mean() <= shares


@pytest.mark.parametrize(
    "augment",
    [
        ops.RandAugment(1, 20, fill=(255, 0, 7)),
        ops.RandAugment(1, 8, policy="timm", fill=(255, 0, 7)),
        ops.TrivialAugment(2, fill=(255, 0, 7)),
    ],
    ids=["torchvision", "timm", "trivial"],
)
def test_a_policys_warps_move_a_mask_and_its_colour_changes_do_not(augment):
    masks = np.stack([blocks(40, 50)] * 64)
    source = jd.ArraySource(masks, color="rgb", fields={"own": fields.Segmentation(masks)})
    batch = jd.Loader(source, [augment], batch_size=64).host_batches[0]
    is_warped = (batch["image"] == (255, 0, 7)).all(axis=3).any(axis=(1, 2))
    assert 4 < is_warped.sum() < 40
    np.testing.assert_array_equal(batch["own"][is_warped], batch["image"][is_warped, ..., 0])
    np.testing.assert_array_equal(batch["own"][~is_warped], masks[~is_warped])


def test_colour_ops_leave_every_kind_alone():
    colours = [ops.ColorJitter(1, 1, 1), ops.RandomGrayscale(1), ops.GaussianBlur(5)]
    recipes = [ops.RandomCrop(32)], [ops.RandomCrop(32), *colours, ops.RandomErasing(1)]
    plain, changed = (jd.Loader(scenes(), recipe, batch_size=8)[0] for recipe in recipes)
    assert [key for key in plain if not np.array_equal(plain[key], changed[key])] == ["image"]


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_a_larger_image_is_cut_in_its_own_pixels(scale):
    small = np.stack([drawn(30, 41, seed) for seed in range(8)])
    kinds = {"large": fields.Image(small.repeat(scale, 1).repeat(scale, 2))}
    recipe = [ops.RandomCrop(16, padding=3), ops.RandomFlip(), ops.RandomQuarterTurn()]
    batch = jd.Loader(jd.ArraySource(small, fields=kinds), recipe, batch_size=8).host_batches[0]
    np.testing.assert_array_equal(batch["large"], batch["image"].repeat(scale, 1).repeat(scale, 2))


def test_a_smaller_image_is_cut_at_the_nearest_of_its_own_pixels():
    def centres(height, width, step):
        return np.stack([np.dstack(np.mgrid[:height:step, :width:step]) + step / 2] * 8)

    source = jd.ArraySource(
        centres(128, 160, 1), fields={"half": fields.Image(centres(128, 160, 2))}
    )
    batch = jd.Loader(source, [ops.RandomResizedCrop(48)], batch_size=8).host_batches[0]
    expected = batch["image"].reshape(8, 24, 2, 24, 2, 2).mean(axis=(2, 4))
    np.testing.assert_allclose(batch["half"], expected, atol=2)


def test_a_fill_for_other_channels_leaves_an_image_field_black():
    rgb = np.full((8, 4, 4, 3), 9, np.uint8)
    source = jd.ArraySource(rgb[..., :1], fields={"rgb": fields.Image(rgb)})
    batch = jd.Loader(source, [ops.PadToSize(6, fill=(5,))], batch_size=8).host_batches[0]
    assert batch["image"][0, -1, -1] == 5 and batch["rgb"][0, -1, -1].tolist() == [0, 0, 0]


def test_each_view_has_its_own_fields():
    masks = np.stack([blocks(40, 40, seed, side=1) for seed in range(8)])
    source = jd.ArraySource(masks, fields={"own": fields.Segmentation(masks)})
    views = {"image": [ops.RandomCrop(9)], "small": [ops.Views(3), ops.RandomCrop(5)]}
    batch = jd.Loader(source, views, batch_size=8)[0]
    assert batch["small_own"].shape == (8, 3, 5, 5)
    np.testing.assert_array_equal(batch["own"], batch["image"][..., 0])
    np.testing.assert_array_equal(batch["small_own"], batch["small"][..., 0])


def test_ops_move_them_in_a_grain_pipeline():
    source = scenes()
    flipped = grain.MapDataset.source(source).seed(0).random_map(ops.RandomFlip(1.0))
    example, plain = flipped.map(ops.PadToSize(90))[1], source[1]
    (height, width), (x0, y0, x1, y1) = plain["segmentation"].shape, plain["boxes"][0]
    np.testing.assert_array_equal(
        example["segmentation"][:height, :width], plain["segmentation"][:, ::-1]
    )
    assert (example["segmentation"][height:] == 255).all()
    assert example["boxes"][0].tolist() == [width - x1, y0, width - x0, y1]


def test_a_mask_that_a_grain_map_has_replaced_still_moves():
    table = np.arange(256, dtype=np.uint8)[::-1]
    dataset = grain.MapDataset.source(scenes()).map(
        lambda e: {**e, "segmentation": table[e["segmentation"]]}
    )
    flipped = dataset.seed(0).random_map(ops.RandomFlip(1.0))
    np.testing.assert_array_equal(flipped[0]["segmentation"], dataset[0]["segmentation"][:, ::-1])


def test_boxes_move_after_a_grain_pipeline_has_dropped_their_labels():
    example = scenes()[1]
    del example["box_labels"]
    both = ops.RandomApply([ops.Apply(str.upper, input="text"), ops.RandomFlip(1)], 1)
    flipped = both.random_map(example, np.random.default_rng(0))
    assert flipped["boxes"][0, 0] == example["image"].shape[1] - example["boxes"][0, 2]


def test_a_sources_own_labels_for_each_box_are_refused():
    kinds = {"boxes": fields.Boxes([[[0, 0, 1, 1], [3, 3, 5, 5]]])}
    with pytest.raises(ValueError, match="declare them as the field 'box_labels'"):
        jd.Loader(jd.ArraySource(np.zeros((1, 8, 8)), [[7, 9]], fields=kinds), batch_size=8)


def test_normalize_takes_an_image_field():
    crop = ops.RandomCrop(16)
    plain = jd.Loader(scenes(), [crop], batch_size=8)[0]
    recipe = [crop, ops.Normalize(0.5, 0.5, field="target"), ops.Normalize(0, 1)]
    batch = (loader := jd.Loader(scenes(), recipe, batch_size=8))[0]
    np.testing.assert_allclose(batch["target"], plain["target"] / 127.5 - 1, atol=1e-6)
    np.testing.assert_allclose(batch["image"], plain["image"] / 255, atol=1e-6)
    assert loader.element_spec["target"].dtype == np.float32


def test_a_function_on_a_mask_runs_where_it_stands():
    def mark_corner(mask):
        mask[0, 0] = 99
        return mask

    recipe = [ops.RandomCrop(9), ops.Apply(mark_corner, input="segmentation"), ops.RandomFlip(1.0)]
    masks = jd.Loader(scenes(), recipe, batch_size=8)[0]["segmentation"]
    assert np.argwhere(masks == 99).tolist() == [[row, 0, 8] for row in range(8)]


@dataclasses.dataclass
class Halve(grain.transforms.Map):
    def map(self, example):
        return {"image": example["image"][::2]}


@op
class Invert(Deterministic):
    def apply(self, image, draws):
        return ~image


def test_a_transform_that_leaves_a_mask_behind_is_stopped():
    with pytest.raises(ValueError, match="after Halve, 'segmentation' does not fit the image"):
        jd.Loader(scenes(), [ops.RandomCrop(16), Halve()], batch_size=8)[0]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (ops.Mixup(), r"Mixup\(\) would part the image from its fields"),
        (ops.RandomChoice([ops.CutMix(), None]), r"CutMix\(\) would part"),
        (Invert(), "honours_fields = True"),
        (ops.Normalize(0, 1, field="segmentation"), r"the source's are \['target', 'depth'\]"),
    ],
    ids=["mixup", "inside a choice", "a user's op", "normalizing a mask"],
)
def test_an_op_that_cannot_honour_them_is_refused_at_once(last, message):
    with pytest.raises(ValueError, match=message):
        jd.Loader(scenes(), [ops.RandomCrop(16), last], batch_size=8)


def test_labels_that_boxes_would_leave_behind_are_refused_until_they_are_named():
    def loader(**options):
        kinds = {"boxes": fields.Boxes([[[0, 0, 1, 1], [3, 3, 5, 5]]] * 8, **options)}
        source = jd.ArraySource(np.zeros((8, 8, 8)), fields={**kinds, "kind": [[7, 9]] * 8})
        return jd.Loader(source, [ops.CenterCrop(4)], batch_size=8)

    with pytest.raises(ValueError, match=r"labels=\['kind'\], and else labels=\[\]"):
        loader()
    assert loader(labels=["kind"])[0]["kind"][0, :2].tolist() == [9, -1]
    assert loader(labels=[])[0]["kind"][0].tolist() == [7, 9]
