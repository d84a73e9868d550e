import tracemalloc

import jax
import numpy as np
import pytest
from helpers import digests, drawn, encoded, make_tree, write

import jaxdata as jd
from jaxdata import ops
from jaxdata.samplers import Buckets
from jaxdata.samplers.base import Batching
from jaxdata.samplers.buckets import BucketSampler, assigned

BUCKETS = Buckets([(16, 24), (20, 20), (24, 16), (2, 200)])


def cover(size):
    return [ops.ResizeToCover(size), ops.RandomCrop(size), ops.RandomFlip()]


def bucketed(source, transforms=cover, **options):
    options = {"batch_size": 8, "shuffle": True, "epochs": 2, "sampler": BUCKETS, **options}
    return jd.Loader(source, transforms, **options)


def by_logarithms(buckets, sizes):
    ratios = [np.log(np.divide(*np.transpose(own))) for own in (sizes, buckets.sizes)]
    return np.abs(ratios[0][:, None] - ratios[1]).round(12).argmin(axis=1)


def test_an_example_goes_to_the_nearest_log_aspect_ratio():
    sizes = np.random.default_rng(0).integers(1, 60, (20_000, 2))
    for buckets in BUCKETS, Buckets([(2, 1), (1, 2)]), Buckets([(1, 4), (1, 1)]), Buckets([(3, 3)]):
        assert (buckets.nearest(sizes) == by_logarithms(buckets, sizes)).all()


def test_sizes_of_an_area():
    published = [(1024, 1024), (960, 1088), (896, 1152), (832, 1216), (768, 1344)]  # SDXL's
    assert set(Buckets.of_area(1024**2).sizes) == {*published, *(s[::-1] for s in published)}
    assert Buckets.of_area(600**2, max_ratio=1).sizes == ((576, 576),)
    assert Buckets.of_area(64 * 200).sizes == ((128, 64), (64, 128))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shuffle", [True, False])
def test_each_example_comes_once_an_epoch_at_its_buckets_size(tree, shuffle):
    loader = bucketed(source := jd.FolderSource(tree), shuffle=shuffle)
    wanted, orders = by_logarithms(BUCKETS, source.sizes()), []
    assert loader.steps_per_epoch == (-(-np.bincount(wanted) // 8)).sum()
    batches = list(loader)
    for epoch in batches[: len(batches) // 2], batches[len(batches) // 2 :]:
        orders.append([])
        for batch in epoch:
            index, mask = np.asarray(batch["index"]), np.asarray(batch["mask"])
            assert {BUCKETS.sizes[n] for n in wanted[index[mask]]} == {batch["image"].shape[1:3]}
            assert (index[~mask] == -1).all()
            orders[-1] += index[mask].tolist()
        assert sorted(orders[-1]) == list(range(37))
    assert (orders[0] != orders[1]) == shuffle


def test_the_buckets_batches_are_shuffled_together():
    numbers = np.arange(4000, dtype=np.uint8) % 2
    sampler = BucketSampler(Batching(4000, 4, 0, True, False), BUCKETS, numbers)
    first, second = (sampler.buckets(epoch, np.arange(1000)) for epoch in (0, 1))
    assert 400 < np.count_nonzero(np.diff(first)) < 600 and 400 < (first != second).sum() < 600


def test_drop_remainder_leaves_out_other_examples_in_each_epoch(tree):
    loader = bucketed(source := jd.FolderSource(tree), drop_remainder=True, epochs=None)
    assert loader.steps_per_epoch == (np.bincount(BUCKETS.nearest(source.sizes())) // 8).sum()
    seen = np.concatenate([loader.indices(step) for step in range(30 * loader.steps_per_epoch)])
    sizes = np.bincount(own := BUCKETS.nearest(source.sizes()))
    assert set(seen) == set(np.flatnonzero(sizes[own] >= 8))
    with pytest.raises(ValueError, match="leaves no batch"):
        bucketed(source, drop_remainder=True, batch_size=32)


@pytest.mark.parametrize("count", [35, 36, 37])
def test_without_shuffling_results_can_be_stored_by_index(tree, count):
    source = jd.subset(jd.FolderSource(tree), range(count))
    by_index, by_mask = np.zeros((2, count))
    for batch in bucketed(source, shuffle=False, epochs=1).host_batches:
        by_index[batch["index"]] = means = batch["image"].mean(axis=(1, 2, 3))
        by_mask[batch["index"][batch["mask"]]] = means[batch["mask"]]
    assert (by_index == by_mask).all()


def test_every_shape_can_be_compiled_ahead(tree):
    loader = bucketed(jd.FolderSource(tree), lambda size: [*cover(size), ops.Normalize(0, 1)])
    total = jax.jit(lambda batch: batch["image"].sum())
    compiled = {s["image"].shape: total.lower(s).compile() for s in loader.element_specs}
    assert len(compiled) == len(loader.element_specs) == 3
    assert all(compiled[batch["image"].shape](batch) == total(batch) for batch in loader)
    with pytest.raises(ValueError, match="element_specs"):
        _ = loader.element_spec
    same = bucketed(jd.FolderSource(tree), [ops.Resize((8, 8))])
    assert same.element_specs == [same.element_spec]
    assert jd.show(loader[0], loader).width > 24


@pytest.mark.filterwarnings("ignore:skipped")
def test_images_that_have_their_buckets_sizes_need_no_ops_and_may_be_skipped(tmp_path):
    for number in range(21):
        write(tmp_path / f"a/{number:02}.png", encoded(drawn(*BUCKETS.sizes[number % 3]), "PNG"))
    write(tmp_path / "a/bad.png", "<html>")
    for transforms in [], lambda size: [ops.CenterCrop(size)]:
        loader = bucketed(jd.FolderSource(tmp_path), transforms, on_error="skip", epochs=1)
        assert sum(int(batch["mask"].sum()) for batch in loader) == 21
        assert len(loader.errors) == 1
    with pytest.raises(jd.DataError, match=r"bad\.png"):
        list(bucketed(jd.FolderSource(tmp_path)))


def test_a_state_is_refused_for_other_buckets_or_sizes(tmp_path):
    source = jd.FolderSource(make_tree(tmp_path, 200))
    (batches := iter(bucketed(source))).set_state(state := bucketed(source).iter(5).get_state())
    assert digests(batches) == digests(bucketed(source).iter(5))
    with pytest.raises(ValueError, match="transforms was"):
        iter(bucketed(source, lambda size: cover(size)[:2])).set_state(state)
    plain = iter(jd.Loader(source, batch_size=8, shuffle=True))
    with pytest.raises(ValueError, match="sampler was None"):
        iter(bucketed(source, [])).set_state(plain.get_state())
    write(tmp_path / source.names[11], encoded(drawn(3, 300)))
    with pytest.raises(ValueError, match="sampler was"):
        iter(bucketed(jd.FolderSource(tmp_path))).set_state(state)


def test_planning_takes_few_bytes_for_each_example():
    sizes = np.random.default_rng(0).integers(100, 900, (count := 2_000_000, 2), np.int32)
    tracemalloc.start()
    numbers = assigned(BUCKETS, [sizes])
    sampler = BucketSampler(Batching(count, 256, 0, True, False), BUCKETS, numbers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    positions = np.arange(sampler.length)
    indices = sampler.examples(3, positions)
    assert peak < 8 * count and np.ptp(numbers[indices].reshape(-1, 256), axis=1).max() == 0
    assert (np.bincount(indices[sampler.are_real(3, positions)], minlength=count) == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle_buffer": 16}, "shuffle_buffer="),
        ({"weights": "balanced"}, "weights="),
        ({"repeats": 2}, "repeats="),
        ({"sampler": None}, "goes with sampler="),
        ({"sampler": Buckets}, "sampler must be"),
        ({"sampler": [0, 1]}, "sampler must be"),
    ],
)
def test_what_cannot_work_is_refused_at_once(tree, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bucketed(jd.FolderSource(tree), **options)


def test_a_mixture_is_refused_and_its_parts_can_be_joined(tree):
    parts = [jd.FolderSource(tree)] * 2
    with pytest.raises(ValueError, match=r"jd\.concat"):
        bucketed(jd.mix(parts, [1, 2]))
    assert sum(int(batch["mask"].sum()) for batch in bucketed(jd.concat(parts), epochs=1)) == 74


@pytest.mark.parametrize("sizes", [[], [512, 512], [(0, 4)], [(4, 4), (8, 8)], [(1.5, 2)]])
def test_wrong_sizes(sizes):
    with pytest.raises((ValueError, TypeError)):
        Buckets(sizes)
