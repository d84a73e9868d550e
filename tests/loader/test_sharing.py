"""One iterator among several threads, or across a fork."""

import concurrent.futures
import threading

import grain
import numpy as np
import pytest
from helpers import noise, run_python

import jaxdata as jd

ARRAYS = jd.ArraySource(noise(800, 2, 2, 3))


def test_each_batch_goes_to_one_of_four_threads():
    batches = iter(jd.Loader(ARRAYS, batch_size=8))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: [int(batch["index"][0]) for batch in batches], range(4))
    assert sorted(first for share in shares for first in share) == list(range(0, 800, 8))


@pytest.mark.parametrize("processes", [0, 1])
def test_stop_iteration_in_a_transform_does_not_end_the_epoch(processes):
    class Exhausted(grain.transforms.Map):
        def map(self, example):
            return next(iter(())) if example["index"] == 20 else example

    with pytest.raises(RuntimeError, match="StopIteration"):
        list(jd.Loader(ARRAYS, [Exhausted()], batch_size=8, processes=processes))


@pytest.mark.parametrize("processes", [0, 1])
def test_closing_from_another_thread_ends_the_reader_with_one_error(processes):
    with jd.Loader(ARRAYS, batch_size=8, epochs=None, processes=processes) as loader:
        for _ in range(10):
            next(batches := iter(loader))
            (closer := threading.Timer(0.01, batches.close)).start()
            with pytest.raises(ValueError, match="closed"):
                for _ in batches:
                    pass
            closer.join()


def test_a_forked_child_is_told_why_it_cannot_go_on_and_the_parent_does():
    program = """
import os, warnings, numpy as np, jaxdata as jd
warnings.simplefilter("ignore")
batches = iter(jd.Loader(jd.ArraySource(np.zeros((80, 2, 2, 3), np.uint8)), batch_size=8))
next(batches)
if not os.fork():
    try:
        next(batches)
    except RuntimeError as error:
        print("fork" in str(error), flush=True)
    batches.close()
    os._exit(0)
os.wait()
print(len(list(batches)))
"""
    assert run_python("-c", program) == "True\n9\n"


def test_indices_past_31_bits_are_exact_or_refused():
    class Vast:
        def __len__(self):
            return 2**31 + 64

        def __getitem__(self, index):
            return np.zeros((1, 1, 3), np.uint8)

    last = jd.Loader(Vast(), batch_size=64).host_batches[2**25]
    assert last["index"].tolist() == list(range(2**31, 2**31 + 64))
    with pytest.raises(ValueError, match="x64"):
        jd.Loader(Vast(), batch_size=64)[2**25]
