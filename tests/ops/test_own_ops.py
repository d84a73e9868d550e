"""Users' own ops and transforms."""

import grain
import pytest

import jaxdata as jd
from jaxdata import ops
from jaxdata.ops.base import DeviceOp, op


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
