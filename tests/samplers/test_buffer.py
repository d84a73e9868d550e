"""The order under `shuffle_buffer`, and what it has hosts fetch and keep."""

import threading

import numpy as np
import pytest
from helpers import digests, wait_until
from hypothesis import given
from hypothesis import strategies as st
from shard_files import WRITERS, examples, write_shards

import jaxdata as jd
from jaxdata.batches.builder import BatchBuilder
from jaxdata.batches.compiling import compile_views
from jaxdata.batches.dataset import HostBatches
from jaxdata.batches.log import Log
from jaxdata.samplers.mixture import Mixture
from jaxdata.samplers.steps import Order
from jaxdata.system.places import File


def epoch(order, number):
    steps = range(number * order.steps_per_epoch, (number + 1) * order.steps_per_epoch)
    rows = [order.rows(step, np.arange(order.batch_size)) for step in steps]
    return np.concatenate([part.indices[part.real] for part in rows])


sizes = st.lists(st.integers(1, 90), min_size=1, max_size=30)


@given(sizes, st.booleans(), st.integers(8, 200), st.integers(1, 3000), st.integers(0, 99))
def test_each_epoch_is_a_permutation(sizes, has_groups, batch_size, buffer, number):
    groups = np.cumsum([0, *sizes]) if has_groups else None
    order = Order(sum(sizes), batch_size, shuffle=True, buffer=buffer, row_group_edges=groups)
    np.testing.assert_array_equal(np.sort(epoch(order, number)), np.arange(sum(sizes)))


@given(st.integers(1, 600), st.integers(1, 3), st.booleans(), st.integers(0, 200))
def test_a_step_reads_only_blocks_that_are_in_play(buffer, repeats, is_mixed, step):
    mixture = Mixture([range(300), range(300, 1003)], [0.6, 0.4]) if is_mixed else None
    order = Order(1003, 24, shuffle=True, repeats=repeats, buffer=buffer, mixture=mixture)
    rows = np.arange(12, 24)
    blocks = order.lanes.in_play(range(step, step + 1), order.lanes.of_rows(rows))
    held = np.concatenate([order.lanes.indices(block) for block in blocks])
    assert np.isin(order.rows(step, rows).indices, held).all()


def test_golden_order():
    order = Order(1_281_167, 1024, shuffle=True, buffer=10_000)
    assert order.rows(41_337, np.array([0, 1, 1023])).indices.tolist() == [615070, 569791, 1078723]
    order = Order(10, 4, seed=7, shuffle=True, buffer=6, row_group_edges=np.array([0, 3, 5, 10]))
    assert epoch(order, 3).tolist() == [7, 0, 1, 8, 2, 5, 6, 9, 4, 3]


@pytest.mark.parametrize("buffer", [1000, 10_000, 100_000])
def test_the_examples_in_play_follow_the_buffer(buffer):
    lanes = Order(10**7, 256, shuffle=True, buffer=buffer).lanes
    blocks = lanes.in_play(range(5000, 5001), np.arange(lanes.lane_count))
    assert 0.5 * buffer <= sum(len(lanes.indices(block)) for block in blocks) <= 1.5 * buffer


def test_epochs_and_seeds_differ():
    orders = [epoch(Order(999, 8, seed, True, buffer=64), n) for seed in (0, 1) for n in (0, 1)]
    assert len({order.tobytes() for order in orders}) == 4


@pytest.fixture
def bytes_read(monkeypatch):
    def read(file, span=None, *more):
        counts.append(span[1] - span[0])
        return real(file, span, *more)

    real, counts = File.read, []
    monkeypatch.setattr(File, "read", read)
    return counts


@pytest.fixture(scope="module", params=WRITERS)
def shards(request, tmp_path_factory):
    rows = examples(50, (48, 48)) * 20
    return write_shards(tmp_path_factory.mktemp("shards"), request.param, rows[:997], 250)


@pytest.mark.parametrize("hosts", [1, 2, 4])
def test_hosts_together_fetch_little_more_than_the_data(shards, bytes_read, hosts):
    shown = []
    for rows in np.split(np.arange(32), hosts):
        source = jd.load(shards)
        order = Order(997, 32, shuffle=True, buffer=128, row_group_edges=source.row_group_edges)
        builder = BatchBuilder(source, [compile_views([], source)], order, rows, False)
        shown += [batch["index"] for batch in HostBatches(builder, 32, False, Log())]
    assert set(np.concatenate(shown)) == set(range(-1, 997))
    size = sum(file.stat().st_size for file in shards.iterdir())
    assert 0.5 * size < sum(bytes_read) <= 1.1 * size and len(bytes_read) < 997 / 3


def test_a_step_that_starts_early_drops_no_block_of_those_before_it(shards, bytes_read):
    def bytes_for(steps):
        loader = jd.Loader(jd.load(shards), batch_size=32, shuffle=True, shuffle_buffer=128)
        bytes_read.clear()
        for step in steps:
            loader.host_batches[step]
        return sum(bytes_read)

    overtaking = [first + step for first in range(0, 30, 5) for step in (4, 0, 1, 2, 3)]
    assert bytes_for([*overtaking, 30, 31]) == bytes_for(range(32))


@pytest.mark.long
def test_workers_get_the_blocks_from_their_parent(shards, bytes_read):
    options = {"batch_size": 32, "shuffle": True, "shuffle_buffer": 128}
    expected, alone = digests(jd.Loader(jd.load(shards), **options)), sum(bytes_read)
    source = jd.load(shards)
    with jd.Loader(source, processes=2, **options) as loader:
        assert digests(loader) == expected
    assert 1.8 * alone < sum(bytes_read) < 2.2 * alone


def test_memory_follows_the_buffer_and_is_given_back(shards, monkeypatch):
    monkeypatch.setattr("jaxdata.sources.holding.examples_ahead", lambda: 8)
    source, everything, before = jd.load(shards), np.arange(997), set(threading.enumerate())
    fetches = source.table.parts[0].reader.fetches
    with iter(jd.Loader(source, batch_size=8, shuffle=True, shuffle_buffer=128)) as batches:
        held = [997 - len(fetches.among(everything)[1]) for _ in batches]
    assert 64 < max(held) < 2.5 * 128
    wait_until(lambda: not fetches and set(threading.enumerate()) <= before, 20)


def test_a_state_knows_its_buffer(shards):
    def iterator(buffer):
        return iter(jd.Loader(jd.load(shards), batch_size=32, shuffle=True, shuffle_buffer=buffer))

    first, second = iterator(128), iterator(128)
    for _ in range(5):
        next(first)
    second.set_state(state := first.get_state())
    assert digests(second) == digests(first)
    with pytest.raises(ValueError, match="buffer of 128"):
        iterator(256).set_state(state)


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True, "weights": np.ones(8)}], ids=["in order", "weighted"]
)
def test_it_needs_a_plain_shuffle(options):
    with pytest.raises(ValueError, match="shuffle_buffer needs"):
        jd.Loader(jd.ArraySource(np.zeros((8, 2, 2))), batch_size=8, shuffle_buffer=4, **options)


def test_the_examples_that_are_dropped_from_one_block_differ_between_epochs():
    order = Order(
        100,
        64,
        shuffle=True,
        drop_remainder=True,
        buffer=10_000,
        row_group_edges=np.array([0, 100]),
    )
    seen = np.bincount(np.ravel([order.rows(step, np.arange(64)).indices for step in range(200)]))
    assert seen.min() > 100 and seen.max() < 156  # 128 on average, and 6.8 is a standard deviation
