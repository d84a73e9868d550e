import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxdata import keys
from jaxdata.samplers.permutation import permute
from jaxdata.samplers.steps import Order
from jaxdata.samplers.weights import cumulative_weights


def epoch(order, number):
    steps = range(number * order.steps_per_epoch, (number + 1) * order.steps_per_epoch)
    rows = [order.rows(step, np.arange(order.batch_size)) for step in steps]
    return np.concatenate([part.indices[part.real] for part in rows])


def test_the_stream_is_splitmix64():
    # The first outputs for seed 1234567, as published with the algorithm.
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert keys.at(np.uint64(1234567), np.arange(3)).tolist() == published


def test_golden_order():
    assert epoch(Order(10, 4, shuffle=True), 0).tolist() == [9, 1, 7, 2, 4, 3, 8, 0, 6, 5]
    assert epoch(Order(10, 4, seed=7, shuffle=True), 3).tolist() == [1, 3, 9, 8, 0, 6, 5, 2, 7, 4]
    rows = Order(1_281_167, 1024, shuffle=True).rows(41_337, np.arange(3))
    assert rows.indices.tolist() == [391098, 513740, 326428]
    weighted = Order(6, 6, cumulative_weights=cumulative_weights([1, 0, 2, 3, 1, 1], 6))
    assert epoch(weighted, 1).tolist() == [3, 4, 2, 3, 0, 3]
    assert weighted.substitutes(rows, 0).tolist() == [4, 0, 3]


@given(st.integers(1, 20_000), st.integers(64, 3000), st.integers(0, 2**64), st.integers(0, 10**6))
def test_each_epoch_is_a_permutation(count, batch_size, seed, number):
    indices = epoch(Order(count, batch_size, seed, shuffle=True), number)
    np.testing.assert_array_equal(np.sort(indices), np.arange(count))


def test_no_two_seeds_and_epochs_share_an_order_or_draws():
    orders, draws = set(), set()
    for seed, number in itertools.product(range(20), repeat=2):
        rows = Order(50, 50, seed, shuffle=True).rows(number, np.arange(50))
        orders.add(rows.indices.tobytes())
        draws.update(rows.keys.tolist())
    assert (len(orders), len(draws)) == (400, 400 * 50)


def test_all_orders_of_a_few_examples_are_equally_likely():
    seen = [permute(np.arange(4), 4, keys.named("test", n)) for n in range(2400)]
    _, counts = np.unique(seen, axis=0, return_counts=True)
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > 1e-3


def test_weights_set_the_shares():
    weights = np.tile([1, 0, 3], 4000)
    order = Order(12_000, 500, cumulative_weights=cumulative_weights(weights, 12_000))
    shares = np.bincount(epoch(order, 0) % 3) / 12_000
    assert shares[1] == 0 and shares[2] == pytest.approx(0.75, abs=0.015)


@pytest.mark.parametrize(
    "weights", [[1], [0, 0], [1, -1], [1, np.nan]], ids=["too few", "all 0", "negative", "NaN"]
)
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights"):
        cumulative_weights(weights, 2)


@pytest.mark.parametrize("count", [5, 17, 1000, 50_001])
def test_many_positions_at_once_go_where_each_goes_alone(count):
    key, positions = np.uint64(7), np.arange(count)
    alone = [permute(positions[n : n + 1], count, key)[0] for n in range(min(count, 200))]
    assert permute(positions, count, key)[:200].tolist() == alone
