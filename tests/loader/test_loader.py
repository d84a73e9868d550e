import dataclasses
import doctest
import pickle

import example_data
import grain
import jax
import numpy as np
import pytest
from helpers import digest, digests, make_tree, noise
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from programs.recipes import WHOLE_RECIPE

import jaxdata as jd
from jaxdata import ops
from jaxdata.imaging.jpeg import decoder

CROP = [ops.RandomResizedCrop(16), ops.RandomFlip()]
IMAGES = noise(21, 12, 12, 3)
ARRAYS = jd.ArraySource(IMAGES.copy(), np.arange(21) % 3)


def over(count):
    return NamedSharding(Mesh(np.array(jax.devices()[:count]), ("rows",)), P("rows"))


@pytest.mark.parametrize("recipe", [CROP, WHOLE_RECIPE], ids=["crop", "whole recipe"])
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32), weights=st.sampled_from([None, "balanced"]))
def test_batches_do_not_depend_on_threads_or_devices(tree, recipe, seed, weights):
    def loader(threads, devices):
        options = {"seed": seed, "weights": weights, "threads": threads, "sharding": over(devices)}
        source = jd.FolderSource(tree)
        return jd.Loader(source, recipe, batch_size=16, shuffle=True, epochs=2, **options)

    expected = digests(loader(1, 1))
    assert len(set(expected)) == 6
    for threads, devices in [(2, 1), (8, 2), (1, 8), (2, 8)]:
        assert digests(loader(threads, devices)) == expected
    replay = loader(2, 2)
    assert [digest(replay[step]) for step in reversed(range(6))] == expected[::-1]
    assert digests(replay.epoch(1)) == expected[3:]


def data_by_model(kind):
    return jax.make_mesh((4, 2), ("data", "model"), axis_types=(kind,) * 2)


def shardings():
    specs = {
        "rows": P("data"),
        "rows over both axes": P(("model", "data")),
        "replicated": P(),
        "spelled out": P("data", None, None, None),
    }
    for kind in (AxisType.Auto, AxisType.Explicit):
        for name, spec in specs.items():
            yield pytest.param(NamedSharding(data_by_model(kind), spec), id=f"{name}, {kind.name}")
    yield pytest.param(jax.devices()[3], id="one device")


@pytest.mark.parametrize("sharding", list(shardings()))
def test_any_sharding_gives_the_same_batch(tree, sharding):
    source = jd.FolderSource(tree)
    batch = jd.Loader(source, WHOLE_RECIPE, batch_size=16, sharding=sharding)[2]
    assert digest(batch) == digest(jd.Loader(source, WHOLE_RECIPE, batch_size=16)[2])
    if isinstance(sharding, NamedSharding):
        assert batch["image"].sharding.is_equivalent_to(sharding, 4)
    else:
        assert batch["image"].devices() == {sharding}


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=["Auto", "Explicit"])
@pytest.mark.parametrize("transforms", [[], [ops.Cast("float32")]], ids=["no op", "a device op"])
@pytest.mark.parametrize(
    ("spec", "piece"),
    [
        pytest.param(P("data", "model"), (2, 6, 12, 3), id="rows and height"),
        pytest.param(P("data", None, "model"), (2, 12, 6, 3), id="rows and width"),
        pytest.param(P(None, "data", "model"), (8, 3, 6, 3), id="height and width"),
    ],
)
def test_a_sharding_over_image_axes_splits_only_the_images_so(kind, transforms, spec, piece):
    sharding = NamedSharding(data_by_model(kind), spec)
    batch = next(iter(jd.Loader(ARRAYS, transforms, batch_size=8, sharding=sharding)))
    assert batch["image"].sharding == sharding
    for shard in batch["image"].addressable_shards:
        assert shard.data.shape == piece
        np.testing.assert_array_equal(shard.data, IMAGES[:8][shard.index])
    for key in ("label", "index", "mask"):
        assert batch[key].sharding == NamedSharding(sharding.mesh, P(spec[0]))
    np.testing.assert_array_equal(batch["label"], np.arange(8) % 3)


def test_a_short_last_batch_is_filled_and_masked():
    loader = jd.Loader(ARRAYS, batch_size=8, epochs=2)
    assert (len(loader), loader.steps_per_epoch) == (6, 3)
    last = jax.device_get(loader[-1])
    assert {k: v.dtype.name for k, v in last.items()} == dict(
        image="uint8", label="int32", index="int32", mask="bool"
    )
    assert last["index"].tolist() == [16, 17, 18, 19, 20, -1, -1, -1]
    assert last["mask"].tolist() == [True] * 5 + [False] * 3
    np.testing.assert_array_equal(last["image"], IMAGES[last["index"]])


@pytest.mark.parametrize("transforms", [[], CROP], ids=["as they are", "cropped"])
def test_writing_rows_by_their_index_keeps_the_last_example(transforms):
    expected = np.asarray(
        jd.Loader(ARRAYS, transforms, batch_size=21, sharding=over(1))[0]["image"]
    )
    out = np.zeros_like(expected)
    for batch in jd.Loader(ARRAYS, transforms, batch_size=8):
        out[batch["index"]] = batch["image"]
    np.testing.assert_array_equal(out, expected)


def test_drop_remainder_leaves_out_a_short_last_batch():
    assert len(jd.Loader(ARRAYS, batch_size=8, drop_remainder=True)) == 2


def test_a_step_past_the_last_is_refused():
    with pytest.raises(IndexError):
        jd.Loader(ARRAYS, batch_size=8, epochs=2)[6]


def test_an_endless_unlabelled_loader():
    loader = jd.Loader(jd.ArraySource(noise(5, 4, 4)), batch_size=8, epochs=None)
    assert sorted(loader[10**12]) == ["image", "index", "mask"]
    with pytest.raises(TypeError, match="no length"):
        len(loader)


@pytest.mark.parametrize("options", [{"shuffle": True}, {"weights": "balanced"}], ids=str)
@pytest.mark.parametrize("on_host", [False, True], ids=["on devices", "host batches"])
def test_a_finished_shuffled_loader_does_not_start_again(options, on_host):
    loader = jd.Loader(ARRAYS, batch_size=8, **options)
    batches = loader.host_batches if on_host else loader
    next(iter(batches))  # a look at one batch finishes nothing
    iterator = iter(batches)
    state, expected = iterator.get_state(), [digest(next(iterator)) for _ in range(3)]
    with pytest.raises(ValueError, match="epochs=" if on_host else r"loader\.epoch\(e\)"):
        list(batches)
    (iterator := iter(batches)).set_state(state)
    assert digests(iterator) == expected == digests(loader.epoch(0)) != digests(loader.epoch(1))


def test_the_example_in_the_packages_docstring(tmp_path, monkeypatch):
    example_data.photos(tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(jd.__doc__, {}, "jaxdata", None, None)
    results = doctest.DocTestRunner().run(test)
    assert results.attempted and not results.failed


def test_a_resumed_epoch_finishes_the_loader_too():
    loader = jd.Loader(ARRAYS, batch_size=8, shuffle=True)
    (batches := iter(loader)).set_state(loader.iter(2).get_state())
    assert len(list(batches)) == 1
    with pytest.raises(ValueError, match="its one epoch"):
        list(loader)


def test_grains_repeat_does_not_give_a_shuffled_epoch_again_unless_it_was_stated():
    unstated, stated = (
        jd.Loader(ARRAYS, batch_size=8, shuffle=True, **options).host_batches.map(digest).repeat(2)
        for options in ({}, {"epochs": 1})
    )
    assert unstated[0] == stated[0] == stated[3]
    with pytest.raises(ValueError, match="give the loader epochs="):
        list(unstated)


@pytest.mark.parametrize("on_host", [False, True], ids=["on devices", "host batches"])
def test_but_a_restored_state_replays_it(on_host):
    loader = jd.Loader(ARRAYS, batch_size=8, shuffle=True)
    state = (batches := iter(loader.host_batches if on_host else loader)).get_state()
    first = digests(batches)
    batches.set_state(state)
    assert digests(batches) == first != []


def test_host_batches_follow_a_sampler_function_only_once_hosts_have_compared_it(monkeypatch):
    monkeypatch.setattr("jaxdata.loader.placement.Placement.spans_hosts", True)
    loader = jd.Loader(ARRAYS, batch_size=8, epochs=2, sampler=lambda epoch: np.arange(8) + epoch)
    for epoch in range(2):
        with pytest.raises(RuntimeError, match=rf"loader\.epoch\({epoch}\) on every host"):
            loader.host_batches[epoch]
        loader.epoch(epoch)
        assert loader.host_batches[epoch]["index"][0] == epoch


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True, "epochs": 1}], ids=["in order", "stated"]
)
def test_other_loaders_give_their_epoch_again(options):
    loader = jd.Loader(ARRAYS, CROP, batch_size=8, **options)
    assert digests(loader) == digests(loader) == digests(loader.host_batches)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 20}, "use 16 or 24"),
        ({"batch_size": 0}, "at least 1"),
        ({"batch_size": 8.0}, "integer"),
        ({"batch_size": 32, "drop_remainder": True}, "leaves no batch"),
        ({"prefetch": 0}, "prefetch must be at least 1"),
        ({"on_error": "ignore"}, "one of"),
        ({"weights": "even"}, "balanced"),
        ({"repeats": 2}, "shuffle=True"),
        ({"sharding": "data"}, "NamedSharding"),
        ({"transforms": [ops.RandomFlip]}, r"write RandomFlip\(...\)"),
        ({"transforms": {"label": []}}, "names other than"),
        ({"transforms": {"a": [ops.Mixup(1)], "b": []}}, "several views"),
        ({"transforms": [ops.OneHot(2)]}, "cannot hold label 2"),
        (
            {"transforms": [ops.Normalize(0.5, 0.5), ops.RandomFlip()]},
            r"Use \[RandomFlip\(\), Normalize\(0.5, 0.5\)\]",
        ),
    ],
)
def test_wrong_arguments_fail_when_the_loader_is_built(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jd.Loader(ARRAYS, **{"batch_size": 8, **options})


def test_adding_an_op_changes_no_other_draws(tree):
    source = jd.FolderSource(tree)
    more = [ops.RandomVerticalFlip(0), CROP[0], ops.ColorJitter(), CROP[1]]
    assert digest(jd.Loader(source, CROP, batch_size=8)[1]) == digest(
        jd.Loader(source, more, batch_size=8)[1]
    )


@dataclasses.dataclass
class AddNoise(grain.transforms.RandomMap):
    def random_map(self, example, rng):
        return {**example, "image": 255 - example["image"], "noise": rng.random(2)}


def test_a_users_transform_is_keyed_and_its_fields_are_batched():
    first, second = (
        jd.Loader(ARRAYS, [AddNoise()], batch_size=8, threads=threads)[0] for threads in (1, 8)
    )
    assert digest(first) == digest(second) and len(np.unique(first["noise"])) == 16
    np.testing.assert_array_equal(first["image"], 255 - IMAGES[:8])


def test_views_are_drawn_independently_from_one_decode(tree, monkeypatch):
    decoded, decode = [], decoder.decode
    monkeypatch.setattr(decoder, "decode", lambda *a: decoded.extend(a[1]) or decode(*a))
    views = {"first": CROP, "second": CROP, "small": [ops.Resize((4, 4)), ops.Cast("float32")]}
    batch = jd.Loader(jd.FolderSource(tree), views, batch_size=8)[0]
    assert len(decoded) == 8 and "image" not in batch
    assert (batch["small"].shape, batch["small"].dtype) == ((8, 4, 4, 3), np.float32)
    assert (batch["first"] != batch["second"]).any(axis=(1, 2, 3)).all()
    alone = jd.Loader(jd.FolderSource(tree), {"second": CROP}, batch_size=8)[0]
    np.testing.assert_array_equal(alone["second"], batch["second"])


def test_device_ops_leave_the_source_and_other_views_alone():
    views = {"erased": [ops.RandomErasing(1.0)], "plain": []}
    batch = jd.Loader(ARRAYS, views, batch_size=8, sharding=jax.devices()[0])[0]
    assert (batch["erased"] != batch["plain"]).any()
    np.testing.assert_array_equal(batch["plain"], IMAGES[:8])
    np.testing.assert_array_equal(ARRAYS[0]["image"], batch["plain"][0])


def test_repeated_augmentation_draws_each_copy_anew(tree):
    loader = jd.Loader(jd.FolderSource(tree), CROP, batch_size=24, shuffle=True, repeats=3)
    batch = jax.device_get(loader[0])
    assert np.unique(batch["index"], return_counts=True)[1].tolist() == [3] * 8
    assert len(np.unique(batch["image"], axis=0)) == 24


def test_balanced_weights_even_out_the_classes():
    source = jd.ArraySource(noise(4000, 1, 1), np.arange(4000) < 40)
    batch = jd.Loader(source, batch_size=4000, weights="balanced")[0]
    assert float(batch["label"].mean()) == pytest.approx(0.5, abs=0.03)


def test_images_of_several_sizes_name_two_files_and_an_op(tree):
    with pytest.raises(jd.DataError, match=r"\d.jpg, but .*\d.jpg. Add an op .* Resize"):
        jd.Loader(jd.FolderSource(tree), batch_size=8)[0]


def test_an_image_smaller_than_its_crop_names_the_file_and_an_op(tree):
    with pytest.raises(jd.DataError, match=r"000.jpg: CenterCrop\(41\) .* put Resize\(41\)"):
        jd.Loader(jd.FolderSource(tree), [ops.CenterCrop(41)], batch_size=8, threads=1)[0]


def test_old_batches_never_change():
    held = [(batch, digest(batch)) for batch in jd.Loader(ARRAYS, CROP, batch_size=8, epochs=30)]
    assert all(digest(batch) == before for batch, before in held)


def test_it_is_a_grain_dataset():
    loader = jd.Loader(ARRAYS, CROP, batch_size=8, shuffle=True, epochs=2)
    assert isinstance(loader, grain.IterDataset) and isinstance(iter(loader), grain.DatasetIterator)
    assert list(loader.map(digest)) == digests(loader)
    assert list(loader.host_batches.map(digest).to_iter_dataset()) == digests(loader)
    assert isinstance(loader.host_batches[0]["image"], np.ndarray)


@pytest.fixture
def six_files(tmp_path):
    return jd.FolderSource(make_tree(tmp_path, 6, size=(20, 30)))


def test_a_source_is_small_to_send_to_grains_workers(six_files):
    assert len(pickle.dumps(six_files)) < 2000


def test_sources_and_ops_work_in_grains_datasets(six_files):
    dataset = grain.MapDataset.source(six_files).seed(0)
    batch = dataset.map(ops.CenterCrop(10)).random_map(ops.RandomFlip(1.0)).batch(6)[0]
    expected = np.stack([six_files[i]["image"][5:15, 10:20][:, ::-1] for i in range(6)])
    np.testing.assert_array_equal(batch["image"], expected)


def test_sources_and_ops_work_in_grains_data_loader(six_files):
    sampler = grain.samplers.IndexSampler(6, shuffle=True, num_epochs=1, seed=0)
    steps = [*CROP, ops.RandAugment(), grain.transforms.Batch(3)]
    batches = list(grain.DataLoader(data_source=six_files, sampler=sampler, operations=steps))
    assert [batch["image"].shape for batch in batches] == [(3, 16, 16, 3)] * 2
    assert sorted(np.concatenate([batch["label"] for batch in batches])) == [0, 0, 1, 1, 2, 2]
