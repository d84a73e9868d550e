"""Bad files, failing reads, and what is left behind."""

import gc
import threading

import jax
import numpy as np
import psutil
import pytest
from helpers import digests, make_tree, noise, run_python, write

import jaxdata as jd
from jaxdata import ops

CROP = [ops.RandomResizedCrop(16)]


@pytest.fixture
def damaged(tmp_path):
    root = make_tree(tmp_path, 20)
    write(root / "ant/003.jpg", "")
    write(root / "cat/011.jpg", (root / "cat/011.jpg").read_bytes()[:-40])
    return jd.FolderSource(root)


@pytest.fixture
def our_threads():
    """A function that lists the library's threads that have started during this test."""
    before = set(threading.enumerate())
    return lambda: [t for t in set(threading.enumerate()) - before if t.name.startswith("jaxdata")]


@pytest.mark.parametrize("processes", [0, 1])
def test_a_bad_file_raises_with_its_path(damaged, processes, our_threads):
    with pytest.raises(jd.DataError, match=r"ant/003.jpg: the file is empty"):
        list(jd.Loader(damaged, CROP, batch_size=8, processes=processes))
    assert not our_threads()


def test_skipped_examples_are_replaced_masked_and_reported_once(damaged):
    def run(**options):
        loader = jd.Loader(damaged, CROP, batch_size=8, epochs=2, on_error="skip", **options)
        with pytest.warns(UserWarning) as caught:
            batches = jax.device_get(list(loader))
        assert len(caught) == 2
        assert [error.path[-11:] for error in loader.errors] == ["ant/003.jpg", "cat/011.jpg"]
        assert "truncated" in loader.errors[1].cause
        return batches

    batches = run(threads=1)
    skipped = np.concatenate([b["index"][~b["mask"] & (b["index"] >= 0)] for b in batches])
    assert [damaged.names[i] for i in skipped] == ["ant/003.jpg", "cat/011.jpg"] * 2
    assert digests(run(threads=8, sharding=jax.devices()[0])) == digests(batches)
    assert digests(run(processes=1)) == digests(batches)


def test_mostly_unreadable_data_stops(tmp_path):
    for file in sorted(make_tree(tmp_path, 20).glob("*/*"))[4:]:
        write(file, "<html>")
    with pytest.raises(jd.DataError, match="most examples are unreadable"):
        list(jd.Loader(jd.FolderSource(tmp_path), CROP, batch_size=8, on_error="skip"))


class Flaky(list):
    failures = 0

    def __getitem__(self, index):
        if index == 3 and self.failures:
            self.failures -= 1
            raise OSError("the disk is busy")
        return super().__getitem__(index)


def test_an_io_error_is_retried_then_raised_and_never_skipped():
    source = Flaky(noise(8, 4, 4, 3))
    loader = jd.Loader(source, batch_size=8, on_error="skip")
    source.failures = 2
    assert loader[0]["mask"].all()
    source.failures = 100
    with pytest.raises(OSError, match="the disk is busy"):
        loader[0]


@pytest.fixture
def loader(tree):
    return jd.Loader(jd.FolderSource(tree), CROP, batch_size=8, epochs=3)


def test_no_thread_is_left_after_closing(loader, our_threads):
    with iter(loader) as batches:
        next(batches)
        assert our_threads()
    assert not our_threads()


def test_no_thread_is_left_after_a_break(loader, our_threads):
    for _ in loader:
        break
    assert not our_threads()


def test_no_thread_is_left_after_an_exception_in_the_loop(loader, our_threads):
    with pytest.raises(ZeroDivisionError):
        for _ in loader:
            raise ZeroDivisionError
    assert not our_threads()


def test_no_thread_is_left_after_the_last_batch(loader, our_threads):
    batches = iter(loader)
    for _ in batches:
        pass
    assert not our_threads()


def test_memory_stays_flat_over_100_epochs():
    source = jd.ArraySource(noise(64, 160, 160, 3))  # 5 MB an epoch
    loader, used = jd.Loader(source, [ops.RandomFlip()], batch_size=32, epochs=120), {}
    for step, _ in enumerate(loader):
        if step in (40, 238):
            gc.collect()
            used[step] = psutil.Process().memory_info().rss
    assert used[238] - used[40] < 50e6


def test_importing_starts_no_backend_flax_or_numba():
    program = "import sys, jaxdata, jax; jax.config.update('jax_num_cpu_devices', 3)"
    assert (
        run_python("-c", f"{program}; print({{'flax', 'numba'}} & set(sys.modules))") == "set()\n"
    )
