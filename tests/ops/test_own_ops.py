"""Users' own ops and transforms."""

import doctest

import grain
import numpy as np
import pytest

import jaxdata as jd
from jaxdata import ops
from jaxdata.ops.base import Deterministic, DeviceOp, GeometryOp, op


def test_a_subclass_of_a_crop_may_plan_another_size(tree):
    @op
    class Doubled(ops.CenterCrop):
        resamples = True

        def plan(self, window, draws):
            window = super().plan(window, draws)
            return window.resize(2 * window.size, "nearest")

    with pytest.raises(ValueError, match="sets `fixed_size = None`"):
        jd.Loader(jd.FolderSource(tree), [Doubled(8)], batch_size=8)[0]
    Doubled.fixed_size = None
    batch = jd.Loader(jd.FolderSource(tree), [Doubled(8)], batch_size=8)[0]
    assert batch["image"].shape == (8, 16, 16, 3)


def test_any_op_that_mixes_is_refused_among_views(tree):
    @op
    class Turn(DeviceOp):
        mixes = True

        def apply_to_batch(self, batch, draws):
            return batch._replace(image=batch.image[::-1], label=batch.label[::-1])

    with pytest.raises(ValueError, match="several views"):
        jd.Loader(jd.FolderSource(tree), {"a": [Turn()], "b": []}, batch_size=8)


@pytest.mark.filterwarnings("error")
def test_a_transform_may_copy_every_value(tree):
    class Copy(grain.transforms.Map):
        def map(self, example):
            return {key: value.copy() for key, value in example.items()}

    batch = jd.Loader(jd.FolderSource(tree), [ops.CenterCrop(8), Copy()], batch_size=8)[0]
    assert sorted(batch) == ["image", "index", "label", "mask"]


def test_a_transform_that_returns_nothing_is_named_also_without_images():
    class Forgetful(grain.transforms.Map):
        def map(self, example):
            example["features"] = example["features"] + 1

    source = jd.ArraySource(fields={"features": np.zeros((8, 2), np.float32)}, image_column=False)
    with pytest.raises(TypeError, match="Forgetful must return a dict, not None"):
        jd.Loader(source, [Forgetful()], batch_size=8)[0]


def test_the_base_classes_examples_give_what_they_show():
    failed, attempted = doctest.testmod(ops.base)
    assert attempted and not failed


@pytest.mark.parametrize(
    "plan",
    [
        lambda window, draws: window.crop((0, 0), (2, 2)),
        lambda window, draws: window.crop(window.size / 4, window.size // 2),
        lambda window, draws: window.mirror(1, draws[:, 0] < 0.5),
        lambda window, draws: None,
    ],
    ids=["tuples", "floats", "undeclared draws", "no return"],
)
def test_a_mistake_in_a_plan_names_its_op(plan):
    @op
    class Mistaken(GeometryOp, Deterministic):
        def plan(self, window, draws):
            return plan(window, draws)

    with pytest.raises((TypeError, IndexError), match=r"in Mistaken\.plan"):
        jd.Loader(jd.ArraySource(np.zeros((8, 4, 4), np.uint8)), [Mistaken()], batch_size=8)[0]
