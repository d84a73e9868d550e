"""How many batches are built ahead, and from when."""

import time

import numpy as np
import pytest
from helpers import digest, digests, noise, wait_until

import jaxdata as jd
from jaxdata import ops

ARRAYS = jd.ArraySource(noise(80, 4, 4, 3), np.arange(80) % 3)
STEPS = 10


@pytest.fixture
def built(tmp_path):
    """A folder that gets a file for each step that is built, in whichever process."""
    return tmp_path


def watched(built, **options):
    def note(index):
        (built / str(index // 8)).touch()
        return index

    return jd.Loader(ARRAYS, [ops.Apply(note, input="index", output="n")], batch_size=8, **options)


def assert_only(steps, built):
    def seen():
        return {int(file.name) for file in built.iterdir()}

    wait_until(lambda: seen() >= set(steps), 60)
    time.sleep(0.05)  # in which one step too many would show
    assert seen() == set(steps)


@pytest.mark.parametrize(
    ("options", "ahead"),
    [
        pytest.param({}, 3, id="by default"),
        pytest.param({"prefetch": 1, "threads": 8}, 1, id="fewer than threads"),
        pytest.param({"prefetch": 6, "threads": 1}, 6, id="more than threads"),
        pytest.param({"prefetch": 99}, STEPS - 1, id="up to the end"),
        pytest.param({"prefetch": 1, "processes": 1}, 2, id="one more than workers"),
    ],
)
def test_so_many_batches_are_built_ahead_of_the_one_taken(built, options, ahead):
    with watched(built, **options) as loader, iter(loader) as batches:
        next(batches)
        assert_only(range(1 + ahead), built)


@pytest.mark.parametrize("prefetch", [1, 2, 99])
def test_prefetch_changes_no_batch(prefetch):
    recipe = [ops.RandomResizedCrop(3), ops.RandomFlip()]
    loader = jd.Loader(ARRAYS, recipe, batch_size=24, shuffle=True, epochs=2, prefetch=prefetch)
    assert digests(loader) == [digest(loader[step]) for step in range(8)]


def test_nothing_is_built_until_it_is_asked_for(built):
    with iter(watched(built)):
        assert_only([], built)


def test_start_prefetch_builds_ahead_and_takes_no_batch(built):
    with iter(watched(built, prefetch=2)) as batches:
        batches.start_prefetch()
        assert_only([0, 1], built)
        assert batches.get_state()["step"] == 0
        assert [int(batch["index"][0]) for batch in batches] == list(range(0, 80, 8))


def test_what_start_prefetch_has_built_is_not_built_again():
    seen = []
    note = ops.Apply(lambda index: seen.append(index) or index, input="index", output="n")
    batches = iter(jd.Loader(ARRAYS, [note], batch_size=8))
    batches.start_prefetch()
    wait_until(lambda: seen, 60)
    batches.start_prefetch()
    assert len(list(batches)) == STEPS and sorted(seen) == list(range(80))


def test_start_prefetch_begins_at_a_restored_step(built):
    with iter(watched(built, prefetch=2)) as batches:
        batches.set_state({**batches.get_state(), "step": 5})
        batches.start_prefetch()
        assert_only([5, 6], built)


def test_set_state_drops_what_was_built_ahead():
    with iter(jd.Loader(ARRAYS, batch_size=8)) as batches:
        state = {**batches.get_state(), "step": 5}
        batches.start_prefetch()
        batches.set_state(state)
        assert next(batches)["index"].tolist() == list(range(40, 48))


def test_start_prefetch_reaches_the_loader_through_grains_iterators(built):
    batches = iter(watched(built, prefetch=2).map(digest))
    batches.start_prefetch()
    assert_only([0, 1], built)


def test_start_prefetch_does_nothing_at_the_end(built):
    batches = watched(built).iter(STEPS)
    batches.start_prefetch()
    assert_only([], built)
    assert list(batches) == []


def test_start_prefetch_is_refused_once_closed():
    batches = iter(jd.Loader(ARRAYS, batch_size=8))
    batches.close()
    with pytest.raises(ValueError, match="closed"):
        batches.start_prefetch()


@pytest.mark.parametrize("start", [0, 5])
def test_batches_that_are_gathered_in_groups_equal_those_built_alone(start):
    source = jd.ArraySource(noise(300, 6, 6, 3), np.arange(300) % 7)
    crop = [ops.RandomCrop(6, padding=2), ops.RandomFlip()]
    loader = jd.Loader(source, crop, batch_size=8, shuffle=True, epochs=2)
    assert digests(loader.iter(start)) == digests(loader[k] for k in range(start, len(loader)))


def test_an_error_in_a_group_comes_at_its_own_step():
    ids = np.where(np.arange(200) == 99, 1 << 40, 1)
    batches = iter(jd.Loader(jd.ArraySource(noise(200, 4, 4, 3), fields={"id": ids}), batch_size=8))
    assert [int(next(batches)["index"][0]) for _ in range(12)] == list(range(0, 96, 8))
    with pytest.raises(jd.DataError, match="field 'id'"):
        next(batches)
