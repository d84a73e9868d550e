"""What a loader tells about itself, and the ways into its steps."""

import inspect
import json

import grain
import jax
import numpy as np
import pytest
from helpers import digests, noise
from jax.experimental import mesh_utils
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from programs.recipes import WHOLE_RECIPE

import jaxdata as jd
from jaxdata import ops
from jaxdata.training import hosts

ARRAYS = jd.ArraySource(noise(21, 12, 12, 3), np.arange(21) % 3, fields={"id": np.arange(21)})


@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True, "repeats": 2}, {"weights": "balanced"}],
    ids=["in order", "repeated", "weighted"],
)
def test_indices_are_the_batches_own_and_read_nothing(options, monkeypatch):
    loader = jd.Loader(ARRAYS, batch_size=8, epochs=2, **options)
    expected = [batch["index"].tolist() for batch in loader]
    monkeypatch.setattr(ARRAYS, "read_run", None)
    assert [loader.indices(step).tolist() for step in range(6)] == expected
    assert loader.indices(-1).dtype == np.int32
    with pytest.raises(IndexError):
        loader.indices(6)


def test_an_iterator_from_any_step():
    loader = jd.Loader(ARRAYS, [ops.RandomFlip()], batch_size=8, shuffle=True, epochs=2)
    expected = digests(loader)
    for start, stop in [(0, None), (2, 5), (4, 99), (6, None), (3, 3)]:
        assert digests(loader.iter(start, stop)) == expected[start:stop]
    with loader.iter(4) as batches:
        assert batches.get_state()["step"] == 4
    with pytest.raises(ValueError, match="start must be at least 0"):
        loader.iter(-1)


@pytest.mark.parametrize(
    "transforms",
    [
        [],
        WHOLE_RECIPE,
        [ops.OneHot(), ops.Flatten()],
        {"a": [ops.Cast("bfloat16")], "b": [ops.Resize(6)]},
    ],
    ids=["no op", "whole recipe", "flat", "two views"],
)
@pytest.mark.parametrize(
    "spec", [None, P("data"), P("data", "model")], ids=["default", "rows", "rows and height"]
)
def test_the_element_spec_describes_every_batch(transforms, spec):
    sharding = spec and NamedSharding(jax.make_mesh((4, 2), ("data", "model")), spec)
    loader = jd.Loader(ARRAYS, transforms, batch_size=8, sharding=sharding)
    assert all(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in loader.element_spec.values())
    for batch in loader:
        described, seen = (
            {key: (leaf.shape, leaf.dtype, leaf.sharding) for key, leaf in tree.items()}
            for tree in (loader.element_spec, batch)
        )
        assert described == seen


def test_its_settings_are_attributes():
    options = {"batch_size": 16, "seed": 3, "shuffle": True, "epochs": 2, "drop_remainder": True}
    options |= {
        "weights": "balanced",
        "repeats": 2,
        "threads": 3,
        "prefetch": 5,
        "on_error": "skip",
    }
    loader = jd.Loader(ARRAYS, WHOLE_RECIPE, **options)
    assert json.loads(json.dumps({name: getattr(loader, name) for name in options})) == options
    assert loader.source is ARRAYS and loader.transforms == WHOLE_RECIPE and loader.processes == 0
    assert loader.sharding == loader[0]["image"].sharding


def test_seed_and_prefetch_are_plain_numbers():
    loader = jd.Loader(ARRAYS, batch_size=8, seed=3)
    assert [type(value) for value in (loader.seed, loader.prefetch, loader.epochs)] == [int] * 3


@pytest.mark.parametrize("name", [*inspect.signature(jd.Loader).parameters, "steps_per_epoch"])
def test_no_setting_can_be_changed(name):
    loader = jd.Loader(ARRAYS, batch_size=8)
    with pytest.raises(AttributeError, match="Build another Loader"):
        setattr(loader, name, 2)
    with pytest.raises(AttributeError, match="cannot be changed"):
        delattr(loader, name)


def test_no_setting_reads_back_a_change_in_place():
    weights, transforms = np.ones(21), [ops.RandomFlip()]
    loader = jd.Loader(ARRAYS, transforms, batch_size=8, weights=weights)
    weights[0] = 9
    transforms.clear(), loader.transforms.clear()
    assert loader.weights[0] == 1 and loader.transforms == [ops.RandomFlip()]
    with pytest.raises(ValueError, match="read-only"):
        loader.weights[0] = 9


def test_grain_can_ask_for_the_spec_and_the_next_index():
    loader = jd.Loader(ARRAYS, [ops.OneHot()], batch_size=8, shuffle=True, epochs=2)
    assert grain.experimental.get_element_spec(loader) == loader.element_spec
    assert grain.experimental.get_element_spec(loader.host_batches)["label"].shape == (8,)
    prefetched = grain.experimental.ThreadPrefetchIterDataset(loader, prefetch_buffer_size=2)
    for batches, first in (iter(loader), 0), (loader.epoch(1), 3), (iter(prefetched), 0):
        next(batches)
        assert grain.experimental.get_next_index(batches) == 1
        grain.experimental.set_next_index(batches, 2)
        assert digests(batches) == digests(loader)[first + 2 :]


def test_the_default_mesh_has_the_order_that_jax_would_choose(monkeypatch):
    def as_on_a_v5e_8(shape, devices, **_):
        return np.array(devices)[[0, 1, 2, 3, 7, 6, 5, 4]].reshape(shape)

    monkeypatch.setitem(mesh_utils.device_kind_handler_dict, "cpu", as_on_a_v5e_8)
    mesh = jax.make_mesh((8,), ("batch",), (AxisType.Auto,))
    assert mesh.devices[4].id == 7
    weights = jax.device_put(np.float32(2), NamedSharding(mesh, P()))
    batch = jd.Loader(ARRAYS, [ops.Mixup()], batch_size=8)[0]
    assert jax.jit(lambda b, w: b["id"] * w)(batch, weights).tolist() == list(range(0, 16, 2))
    assert hosts.everywhere().mesh == mesh


@pytest.mark.parametrize(
    "op", [ops.Mixup(), ops.CutMix(), ops.RandomErasing(1, value="random")], ids=str
)
@pytest.mark.parametrize("place", [None, 3], ids=["all devices", "one"])
def test_device_ops_make_no_implicit_transfer(op, place):
    transforms = [
        op,
        ops.Cast("float32"),
        ops.Normalize(0, 1, scale=255),
        ops.OneHot(),
        ops.Flatten(),
    ]
    options = {"batch_size": 8, "sharding": place and jax.devices()[place]}
    with jax.transfer_guard("disallow"):
        batches = list(jd.Loader(ARRAYS, transforms, **options))
    assert digests(batches) == digests(jd.Loader(ARRAYS, transforms, **options))


@pytest.mark.parametrize("transforms", [[], WHOLE_RECIPE], ids=["no op", "whole recipe"])
@pytest.mark.parametrize(
    "spec", [None, P("data"), P("data", "model")], ids=["one device", "rows", "rows and height"]
)
def test_a_shardings_memory_kind_is_kept(transforms, spec):
    sharding = jax.sharding.SingleDeviceSharding(jax.devices()[1])
    if spec is not None:
        sharding = NamedSharding(jax.make_mesh((4, 2), ("data", "model")), spec)
    loader = jd.Loader(
        ARRAYS, transforms, batch_size=8, sharding=sharding.with_memory_kind("pinned_host")
    )
    for key, array in loader[0].items():
        kinds = {shard.data.sharding.memory_kind for shard in array.addressable_shards}
        assert (
            kinds
            == {array.sharding.memory_kind, loader.element_spec[key].sharding.memory_kind}
            == {"pinned_host"}
        )
    assert digests(loader) == digests(jd.Loader(ARRAYS, transforms, batch_size=8))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    ("names", "axis"),
    [(("model", "data"), "data"), (("x", "model"), "x")],
    ids=["its data axis", "its first axis"],
)
def test_batches_work_under_the_mesh_that_the_loader_was_built_in(kind, names, axis):
    expected = digests(jd.Loader(ARRAYS, WHOLE_RECIPE, batch_size=8))
    mesh = jax.make_mesh((2, 4), names, axis_types=(kind,) * 2, devices=jax.devices()[::-1])
    with jax.set_mesh(mesh):
        loader = jd.Loader(ARRAYS, WHOLE_RECIPE, batch_size=8)
        weights = jax.device_put(np.ones((3, 4), np.float32), NamedSharding(mesh, P(None, "model")))
        batch = next(iter(loader))
        assert batch["image"].sharding == NamedSharding(mesh, P(axis))
        result = jax.jit(lambda batch, weights: batch["image"] @ weights)(batch, weights)
        np.testing.assert_allclose(
            np.asarray(result)[..., 0], np.asarray(batch["image"]).sum(3), atol=1e-5
        )
        assert digests(loader) == expected and loader.element_spec["label"].shape == (8, 3)
