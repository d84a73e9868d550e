import itertools
import json

import numpy as np
import pytest
from helpers import FIXTURES
from numpy.lib.stride_tricks import sliding_window_view

import jaxdata as jd
from jaxdata.samplers.mixture import Mixture
from jaxdata.samplers.steps import Order

SIZES, WEIGHTS = [37, 2000, 5003], [5, 2, 0.3]
FIRSTS = np.cumsum([0, *SIZES])


def mixture():
    return jd.mix([jd.ArraySource(np.zeros((n, 1, 1), np.uint8)) for n in SIZES], WEIGHTS)


def steps(source, count, **options):
    loader = jd.Loader(source, **{"batch_size": 96, "shuffle": True, "epochs": None, **options})
    return [indices[indices >= 0] for indices in map(loader.indices, range(count))]


each_way = pytest.mark.parametrize(
    "options",
    [{}, {"drop_remainder": True}, {"shuffle": False}, {"shuffle_buffer": 512}],
    ids=["shuffled", "without the remainder", "in order", "with a buffer"],
)


@each_way
def test_shares_hold_over_any_10_000_rows(options):
    parts = FIRSTS.searchsorted(np.concatenate(steps(mixture(), 300, **options)), "right") - 1
    for part, weight in enumerate(WEIGHTS):
        shares = sliding_window_view(parts == part, 10_000).mean(axis=1)
        assert np.abs(shares - weight / sum(WEIGHTS)).max() < 0.003


@each_way
def test_a_part_repeats_nothing_before_it_has_shown_all(options):
    batches = steps(mixture(), 700, **options)
    # Under a buffer, this holds from batch to batch, and not within one.
    pieces = (
        batches
        if "shuffle_buffer" in options
        else np.split(np.concatenate(batches), range(5, 67_000, 13))
    )
    counts = np.zeros(sum(SIZES), int)
    for piece in pieces:
        np.add.at(counts, piece, 1)
        assert max(map(np.ptp, np.split(counts, FIRSTS[1:-1]))) <= 1
    assert counts[: FIRSTS[2]].min() > 1


def test_each_pass_has_an_order_of_its_own():
    indices = np.array(steps(mixture(), 70))
    first, second = indices[indices < 37][:74].reshape(2, 37)
    assert first.tolist() != second.tolist()


def test_no_row_always_holds_the_same_part():
    indices = np.array(steps(mixture(), 70))
    assert (indices < 37).any(axis=0).all() and (indices >= 37).any(axis=0).all()


def test_golden_order():
    assert steps(mixture(), 200)[-1][:8].tolist() == [26, 32, 3, 2000, 23, 36, 1399, 1]
    buffered = steps(mixture(), 200, shuffle_buffer=512)
    assert buffered[-1][:8].tolist() == [28, 1711, 16, 36, 4, 316, 1, 32]


RELEASED = json.loads((FIXTURES / "state-v2-mixture.json").read_text())


@pytest.mark.parametrize(("name", "buffer"), [("plain", None), ("buffered", 512)])
@pytest.mark.parametrize("processes", [0, 1])
def test_a_version_2_state_goes_on_with_its_order_and_passes_it_on(name, buffer, processes):
    options = {"shuffle": True, "epochs": None, "shuffle_buffer": buffer, "processes": processes}
    state = RELEASED[name]["state"]
    with jd.Loader(mixture(), batch_size=96, **options) as loader:
        for expected in RELEASED[name]["next"]:
            with iter(loader) as batches:
                batches.set_state(json.loads(json.dumps(state)))
                assert next(batches)["index"].tolist() == expected
                state = batches.get_state()
        with iter(loader) as batches:
            batches.set_state(state), batches.set_state(loader.iter(5).get_state())
            assert next(batches)["index"].tolist() == loader.indices(5).tolist()


def test_statistics_stay_those_that_saved_states_hold():
    parts = [jd.ArraySource(np.arange(4 * n, dtype=np.uint8).reshape(n, 2, 2)) for n in (30, 11)]
    assert list(map(list, jd.stats(jd.mix(parts, [1, 2])))) == RELEASED["stats"]


SHAPES = {
    "a half and 300": ([20] * 301, [300] + [1] * 300),
    "a large half and 300": ([50_000] + [500] * 300, [300] + [1] * 300),
    "3,000 of any weight": ([900] * 3000, np.random.default_rng(0).random(3000) + 0.01),
    "Zipf's law": ([5000] * 2000, 1 / np.arange(1, 2001)),
    "ten alike": ([50_000] * 10, [1] * 10),
    "one example": ([1, 50_000], [1, 1]),
}


def order_of(shape, batch_size, buffer):
    sizes, weights = SHAPES[shape]
    firsts, shares = np.cumsum([0, *sizes]), np.divide(weights, sum(weights))
    parts = Mixture([range(*ends) for ends in itertools.pairwise(firsts)], shares.tolist())
    return Order(int(firsts[-1]), batch_size, 1, True, True, mixture=parts, buffer=buffer), firsts


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("batch_size", "buffer"), [(64, None), (64, 512), (256, 10_000)])
def test_every_share_holds_to_a_few_rows_over_any_stretch(shape, batch_size, buffer):
    order, firsts = order_of(shape, batch_size, buffer)
    rows = np.arange(min(order.steps_per_epoch, 8192 // batch_size) * batch_size)
    parts = (
        firsts.searchsorted(order.rows(10**6 * order.steps_per_epoch, rows).indices, "right") - 1
    )
    for part, share in enumerate(order.mixture.shares):
        assert np.ptp(np.append(0, ((parts == part) - share).cumsum())) < (8 if buffer else 4)


@pytest.mark.parametrize("shape", ["a half and 300", "a large half and 300", "one example"])
def test_each_of_many_parts_shows_all_before_it_repeats_and_only_from_blocks_in_play(shape):
    (order, firsts), rows = order_of(shape, 256, 10_000), np.arange(256)
    counts = np.zeros(firsts[-1], int)
    for step in range(60):
        np.add.at(counts, order.rows(step, rows).indices, 1)
        assert max(map(np.ptp, np.split(counts, firsts[1:-1]))) <= 1
        if step % 20 == 19:
            blocks = order.lanes.in_play(range(step, step + 1), order.lanes.of_rows(rows[128:]))
            held = np.concatenate([order.lanes.indices(block) for block in blocks])
            assert np.isin(order.rows(step, rows[128:]).indices, held).all()


def test_a_host_holds_only_its_own_lanes_blocks_of_large_parts():
    lanes = order_of("ten alike", 256, 10_000)[0].lanes
    first, second = (
        set(lanes.in_play(range(500, 501), lanes.of_rows(rows)))
        for rows in np.split(np.arange(256), 2)
    )
    assert lanes.lane_count == 16 and len(first & second) < len(first) / 20


def test_a_split_leaves_the_shares_to_the_rest():
    rest, held_out = jd.split(mixture(), 0.2)
    parts = np.array([example["source"] for example in rest])[np.concatenate(steps(rest, 50))]
    assert np.bincount(parts) / len(parts) == pytest.approx(
        np.divide(WEIGHTS, sum(WEIGHTS)), abs=0.01
    )
    assert np.concatenate(steps(held_out, 15, shuffle=False)).tolist() == list(range(len(held_out)))


def test_a_state_knows_the_shares():
    parts = [jd.ArraySource(np.zeros((8, 1, 1), np.uint8))] * 2
    first, second = (iter(jd.Loader(jd.mix(parts, w), batch_size=8)) for w in ([1, 1], [1, 2]))
    with pytest.raises(ValueError, match="weights was"):
        second.set_state(first.get_state())


@pytest.mark.parametrize(
    "weights", [[1], [0, 0], [1, -1], [1, np.nan]], ids=["too few", "all 0", "negative", "NaN"]
)
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        jd.mix([jd.ArraySource(np.zeros((8, 1, 1)))] * 2, weights)


def levels(*counts):
    """Sources whose images all have the level 0, 100, 200."""
    return [jd.ArraySource(np.full((n, 2, 2), 100 * i, np.uint8)) for i, n in enumerate(counts)]


def test_statistics_follow_the_shares():
    (mean,), _ = jd.stats(jd.mix(levels(1000, 40), [0.1, 0.9]))
    assert mean == pytest.approx(90 / 255, abs=0.002)


def test_a_state_knows_which_part_has_the_share():
    first, second = (
        iter(jd.Loader(jd.mix(levels(8, 8), weights), batch_size=8)) for weights in ([1, 0], [0, 1])
    )
    with pytest.raises(ValueError, match="different loader"):
        second.set_state(first.get_state())


def test_a_dict_is_not_read_as_its_keys():
    with pytest.raises(TypeError, match="must be a list"):
        jd.mix(levels(4, 4), {0: 0.9, 1: 0.1})
    with pytest.raises(TypeError, match="one value for each"):
        jd.split(*levels(4), 0.5, groups=dict(enumerate("aabb")))


def test_a_split_does_not_take_away_a_whole_part():
    with pytest.raises(ValueError, match="whole part"):
        jd.split(jd.mix(levels(8, 2), [1, 1]), 2, groups=[0] * 8 + [1] * 2, seed=1)


def test_a_subset_of_examples_without_a_share_has_each_once():
    source = jd.subset(jd.mix(levels(8, 8), [1, 0]), range(8, 16))
    assert jd.Loader(source, batch_size=8).indices(0).tolist() == list(range(8))


def test_small_batches_from_a_buffer_are_mixed_too():
    order = Order(
        200, 4, shuffle=True, buffer=64, mixture=Mixture([range(100), range(100, 200)], [0.5] * 2)
    )
    assert {int((order.rows(step, np.arange(4)).indices < 100).sum()) for step in range(20)} == {2}
