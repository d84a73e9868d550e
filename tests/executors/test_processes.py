import gc
import os
import shutil
import signal

import grain
import jax
import numpy as np
import psutil
import pytest
from helpers import PROGRAMS, digests, make_tree, python, run_python, wait_until

import jaxdata as jd
from jaxdata import ops

PID = ops.Apply(lambda _: os.getpid(), input="index", output="pid")


def pids(batches):
    return {pid for batch in batches for pid in batch["pid"].tolist()}


def test_workers_and_their_caches_outlive_an_epoch(tmp_path):
    source = jd.FolderSource(make_tree(tmp_path / "images", 16, size=(8, 8)), cache="pixels")
    with jd.Loader(source, [PID], batch_size=8, shuffle=True, processes=1) as loader:
        (worker,) = pids(loader.epoch(0))
        shutil.rmtree(tmp_path / "images")
        assert pids(loader.epoch(1)) == pids(loader.iter(1)) == {worker} != {os.getpid()}
    assert not psutil.pid_exists(worker)


@pytest.mark.parametrize("suffix", [None, "npy", "npz"])
@pytest.mark.long
def test_workers_share_an_array_and_do_not_copy_it(tmp_path, suffix):
    def private_bytes(rows):
        images = np.full((rows, 64, 64, 3), 7, np.uint8)
        np.save(tmp_path / f"{rows}.npy", images)
        np.savez(tmp_path / f"{rows}.npz", images=images)
        source = jd.ArraySource(tmp_path / f"{rows}.{suffix}" if suffix else images)
        with jd.Loader(source, [PID], batch_size=64, processes=1) as loader:
            (worker,) = pids(loader)
            used = psutil.Process(worker).memory_info()
            return used.rss - used.shared

    assert private_bytes(16_000) - private_bytes(256) < 50e6  # of 197 MB


def test_workers_notice_a_mapped_file_that_was_replaced(tmp_path):
    for name, level in [("a.npy", 1), ("b.npy", 2)]:
        np.save(tmp_path / name, np.full((8, 2, 2), level, np.uint8))
    source = jd.ArraySource(tmp_path / "a.npy")
    (tmp_path / "b.npy").replace(tmp_path / "a.npy")
    loader = jd.Loader(source, batch_size=8, processes=1)
    with loader, pytest.raises(OSError, match="was replaced"):
        list(loader)


def test_workers_take_jaxs_settings():
    size = ops.Apply(lambda _: jax.numpy.arange(1).itemsize, input="index", output="bytes")
    source = jd.ArraySource(np.zeros((8, 2, 2), np.uint8))
    jax.config.update("jax_enable_x64", True)
    try:
        with jd.Loader(source, [size], batch_size=8, processes=1) as loader:
            assert [batch["bytes"].tolist() for batch in loader] == [[8] * 8]
    finally:
        jax.config.update("jax_enable_x64", False)


def test_a_transforms_own_exception_arrives_and_the_workers_go_on():
    class Odd(Exception):
        pass

    class Fails(grain.transforms.Map):
        def map(self, example):
            if example["index"] == 3:
                raise Odd("example 3")
            return example

    source = jd.ArraySource(np.zeros((16, 2, 2), np.uint8))
    with jd.Loader(source, [Fails()], batch_size=8, processes=1) as loader:
        with pytest.raises(Odd, match="example 3") as caught:
            list(loader)
        assert "in map" in str(caught.value.__cause__)
        assert digests(loader.iter(1)) == digests([loader[1]])


def test_workers_end_with_a_dropped_loader_that_has_raised():
    fails = ops.Apply(lambda index: 1 // (int(index) - 3), input="index", output="inverse")
    source = jd.ArraySource(np.zeros((8, 2, 2), np.uint8))
    before = set(psutil.Process().children())
    gc.disable()
    try:
        with pytest.raises(ZeroDivisionError):
            list(jd.Loader(source, [fails], batch_size=8, processes=1))
        wait_until(lambda: set(psutil.Process().children()) <= before, 5)
    finally:
        gc.enable()


@pytest.mark.long
def test_workers_end_in_every_way_and_leave_nothing(tree, tmp_path):
    out = run_python(PROGRAMS / "worker_endings.py", tree, env={"TMPDIR": str(tmp_path)})
    assert out.split() == ["close", "killed", "dropped", "exit"] and not os.listdir(tmp_path)


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT", "SIGTERM"])
@pytest.mark.long
def test_workers_follow_their_parent(tree, ending):
    with python(PROGRAMS / "endless_under_absl.py", tree) as parent:
        assert parent.stdout.readline() == "running\n", parent.stderr.read()
        children = psutil.Process(parent.pid).children()
        assert len(children) == 2
        for child in children * (ending != "SIGKILL"):
            child.send_signal(signal.Signals[ending])
        parent.send_signal(signal.Signals[ending])
        _, err = parent.communicate(timeout=30)  # which waits for all that share its output
        wait_until(lambda: all(map(has_ended, children)), 10)
    assert "Traceback" not in err


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
