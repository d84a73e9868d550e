import copy
import itertools
import pickle
import threading
import time

import cloudpickle
import numpy as np
import pytest
from helpers import digests, noise

import jaxdata as jd
from jaxdata import ops

SOURCE = jd.ArraySource(noise(50, 4, 4, 3), np.arange(50) % 3)


class Changing:
    """Gives other indices at every call, and cannot be pickled."""

    def __init__(self, seed=0):
        self.calls, self.results, self._lock = [], {}, threading.Lock()
        self.rng = np.random.default_rng(seed)

    def __call__(self, epoch):
        self.calls.append((epoch, threading.current_thread()))
        self.results[epoch] = self.rng.integers(50, size=20).tolist()
        return self.results[epoch]


def loader_of(function, **options):
    return jd.Loader(SOURCE, [ops.RandomFlip()], batch_size=8, sampler=function, **options)


def real(batches):
    return [i for b in batches for i in np.asarray(b["index"])[np.asarray(b["mask"])].tolist()]


@pytest.mark.parametrize("processes", [0, 2])
def test_it_is_called_once_for_an_epoch_and_no_earlier_than_that(processes):
    with loader_of(function := Changing(), processes=processes) as loader:
        for number, epoch in enumerate([3, 0, 1]):
            assert len(function.calls) == number
            assert real(loader.epoch(epoch)) == function.results[epoch]
        assert real(loader.epoch(3)) == function.results[3] and loader.steps_per_epoch == 3
        assert digests(loader.epoch(3)) == digests(loader_of(function.results.get).epoch(3))
    assert function.calls == [(epoch, threading.current_thread()) for epoch in (3, 0, 1)]


def test_an_iterator_asks_for_an_epoch_only_once_the_last_has_been_taken():
    batches = iter(loader_of(function := Changing(), epochs=3, prefetch=8))
    for step in range(9):
        assert real([next(batches)]) == function.results[step // 3][step % 3 * 8 :][:8]
        time.sleep(0.02)
        assert len(function.calls) == step // 3 + 1
    assert next(batches, None) is None


@pytest.mark.parametrize("step", [3, 4])
def test_a_resume_asks_only_for_the_epochs_that_are_left(step):
    batches = iter(loader_of(function := Changing(), epochs=3))
    digests(itertools.islice(batches, 3))
    saved = copy.deepcopy(function.rng)  # as at the start of epoch 1
    digests(itertools.islice(batches, step - 3))
    state, (again := Changing()).rng = batches.get_state(), saved
    (resumed := iter(loader_of(again, epochs=3))).set_state(state)
    assert digests(resumed) == digests(batches) and list(again.results) == [1, 2]


def test_a_state_needs_the_same_indices_within_an_epoch_and_always_the_same_length():
    loader = loader_of(Changing(), epochs=2)
    with pytest.raises(ValueError, match="the sampler's indices was"):
        iter(loader_of(Changing(1), epochs=2)).set_state(loader.iter(4).get_state())
    (longer := iter(loader_of(lambda _: range(24), epochs=2))).set_state(loader.iter(3).get_state())
    with pytest.raises(ValueError, match="an earlier epoch has 20"):
        next(longer)


def test_host_batches_ask_no_earlier_and_their_copies_keep_what_was_given():
    batches = iter(loader_of(function := Changing(), epochs=3).host_batches)
    assert real(itertools.islice(batches, 3)) == function.results[0] and len(function.calls) == 1
    own = loader_of(lambda _: np.random.default_rng().permutation(50)).host_batches
    assert (pickle.loads(cloudpickle.dumps(own))[1]["index"] == own[1]["index"]).all()


def test_a_function_that_runs_out_does_not_end_the_loop():
    orders = iter([range(8)])
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(loader_of(lambda _: next(orders), epochs=2))


def test_any_kind_of_sequence_will_do():
    for indices in range(9), iter(range(9)), np.arange(9, dtype=np.uint8), tuple(range(9)):
        assert real(loader_of(lambda _, own=indices: own).host_batches) == list(range(9))
    assert real(loader_of(lambda _: range(9), drop_remainder=True)) == list(range(8))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _: [], "list of indices"),
        (lambda _: [0.5], "list of indices"),
        (lambda _: np.ones(50, bool), "list of indices"),
        (lambda _: {1, 2}, "list of indices"),
        (lambda _: [50], "gave index 50"),
        (lambda _: [-1], "gave index -1"),
        (lambda epoch: range(8 + epoch), "one length"),
    ],
)
def test_wrong_results(function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        list(loader_of(function, epochs=2))


def test_shuffling_is_refused():
    with pytest.raises(ValueError, match="leave out shuffle=True"):
        loader_of(Changing(), shuffle=True)


def test_rows_that_fill_up_are_the_example_that_their_index_names():
    source = jd.ArraySource(np.arange(20, dtype=np.uint8).reshape(20, 1, 1, 1))
    out = np.zeros(20, int)
    for batch in jd.Loader(source, batch_size=8, sampler=lambda epoch: np.arange(20)[::-1]):
        out[batch["index"]] = batch["image"].ravel()
    assert out.tolist() == list(range(20))
