"""`executor=` with the standard library's executors. Ray and Dask are in test_clusters.py."""

import concurrent.futures
import functools
import gc
import itertools
import multiprocessing
import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
import types
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import formats_written
import numpy as np
import pytest
from helpers import (
    digests,
    drawn,
    encoded,
    make_tree,
    run_python,
    snapshot,
    tar_bytes,
    wait_until,
    write,
)
from PIL import ImageFile
from programs.recipes import FIELDS_RECIPE, WHOLE_RECIPE
from scenes import scenes

import jaxdata as jd
from jaxdata import ops
from jaxdata.cli import main
from jaxdata.datasets.packing import writer
from jaxdata.executors import serving, watch
from jaxdata.executors.messages import packed
from jaxdata.executors.workers import Workers
from jaxdata.fields import Segmentation
from jaxdata.formats.shards.scans import Division, divided

CROP = [ops.RandomResizedCrop(16), ops.RandomFlip()]
OPTIONS = {"batch_size": 8, "shuffle": True, "epochs": 2}
HERE = "/proc/self/cwd"  # a path under it is another folder in a worker that has changed its own


@pytest.fixture(scope="module")
def pool():
    """One worker process, so that a test can change what it sees."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture
def threads():
    with ThreadPoolExecutor(3) as executor:
        yield executor


@pytest.fixture
def elsewhere(pool, tmp_path, monkeypatch):
    """The folders that this process and the worker each see as `HERE`."""
    if not os.path.isdir(HERE):
        pytest.skip("there is no /proc")
    for name in ("host", "worker"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "host")
    pool.submit(os.chdir, tmp_path / "worker").result()
    return tmp_path / "host", tmp_path / "worker"


class Watched(Executor):
    """It notes the size of each request, and lets `answer` stand in for the executor behind it."""

    def __init__(self, executor, answer=lambda number: None):
        self._executor, self._answer, self.sizes = executor, answer, []

    def submit(self, function, /, *args):
        self.sizes.append(len(pickle.dumps((function, args))))
        return self._answer(len(self.sizes)) or self._executor.submit(function, *args)


def run(executor, code):
    executor.submit(exec, code).result()


@pytest.mark.parametrize("name", formats_written.EVERY)
def test_every_format_gives_the_same_batches(name, pool, tmp_path):
    side = 4 if name == "sequence files" else 32  # their writer takes only small records
    rows = [
        {"image": encoded(drawn(side, side, n), "PNG"), "label": n // 4, "text": "a", "score": n}
        for n in range(12)
    ]
    folder = tmp_path / "data"
    source = jd.load(folder / formats_written.EVERY[name](folder, rows))
    loader = functools.partial(jd.Loader, source, CROP, **OPTIONS, shuffle_buffer=8)
    assert digests(loader(executor=pool)) == digests(loader())


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "balanced", "repeats": 2, "geometry": True, "threads": 2},
        {"sampler": jd.samplers.Classes(4)},
        {"sampler": lambda epoch: np.arange(20)[::-1] + epoch, "shuffle": False},
        {"sampler": jd.samplers.Buckets([(16, 24), (24, 16)])},
    ],
    ids=["weights", "classes", "function", "buckets"],
)
def test_every_order_gives_the_same_batches(options, pool, tree):
    source = jd.subset(whole := jd.load(tree), whole.labels < 3)
    source = jd.with_fields(source, half=np.arange(37) / 2)
    loader = functools.partial(jd.Loader, source, CROP, **OPTIONS | options)
    assert digests(loader(executor=pool)) == digests(loader())


def test_fields_and_device_ops_are_the_same_and_a_state_needs_no_executor(pool):
    loader = functools.partial(jd.Loader, scenes(20), FIELDS_RECIPE, **OPTIONS)
    with iter(loader(executor=pool)) as first, iter(loader()) as second:
        seen = [next(first), next(first)]
        second.set_state(first.get_state())
        assert digests([*seen, *second]) == digests(loader())


def test_the_source_reaches_a_worker_once(pool):
    source = jd.ArraySource(np.zeros((400, 32, 32, 3), np.uint8))
    with jd.Loader(source, **OPTIONS, executor=(watched := Watched(pool))) as loader:
        assert len([*loader.epoch(0), *loader.epoch(1)]) == 100
    assert [size > 1e6 for size in watched.sizes if size > 5000] == [True]


class Scheduled(Executor):
    """Mock workers that give 0 for every call. `choose(number, has_parcel)` picks the worker."""

    def __init__(self, choose):
        self._choose, self.requests, self.parcels, self.holders = choose, 0, 0, set()

    def submit(self, function, request):
        worker = self._choose(self.requests, has_parcel := request.parcel is not None)
        self.requests, self.parcels = self.requests + 1, self.parcels + has_parcel
        future = Future()
        if worker is not None:  # or else the request gets no reply
            self.holders |= {worker} if has_parcel else set()
            outcome = packed(0) if worker in self.holders else None
            future.set_result(serving.Reply(str(worker), 0, outcome, 0.01))
        return future


@pytest.mark.parametrize("count", [2, 3, 8])
def test_workers_that_are_taken_in_turn_each_get_the_source_once(count):
    workers = Workers.on(executor := Scheduled(lambda number, _: number % count), "source")
    assert [workers.call(len, Future()) for _ in range(100)] == [0] * 100
    assert len(executor.holders) == executor.parcels == count


def test_the_source_is_rarely_sent_for_a_worker_that_it_never_reaches():
    executor = Scheduled(lambda number, has_parcel: 0 if has_parcel else number % 2)
    workers = Workers.on(executor, "source")
    assert [workers.call(len, Future()) for _ in range(200)] == [0] * 200
    assert executor.parcels < 10


def test_calls_that_wait_for_the_source_are_quiet_and_can_be_abandoned(threads):
    executor = Scheduled(lambda _, has_parcel: None if has_parcel else time.sleep(0.001) or 0)
    workers, first, others = Workers.on(executor, "source"), Future(), Future()
    threads.submit(workers.call, len, first)
    try:
        wait_until(lambda: executor.parcels)
        calls = [threads.submit(workers.call, len, others) for _ in range(2)]
        time.sleep(0.3)
        others.set_result(None)
        assert all(isinstance(c.exception(10), concurrent.futures.CancelledError) for c in calls)
        assert executor.requests <= 4
    finally:
        first.set_result(None)


def test_a_pause_of_this_process_is_not_a_lost_cluster(threads, monkeypatch):
    paused = []
    clock = types.SimpleNamespace(monotonic=lambda: time.monotonic() + sum(paused))
    monkeypatch.setattr(watch, "time", clock)
    monkeypatch.setattr(watch, "_CHECK_SECONDS", 0.01)
    future = Future()
    workers = Workers.on(executor := Watched(None, lambda _: future), "source")
    call = threads.submit(workers.call, len, Future())
    wait_until(lambda: executor.sizes)
    time.sleep(0.2)
    paused.append(100)
    time.sleep(0.2)
    future.set_result(serving.Reply("a", 0, packed(7), 0.01))
    assert call.result(10) == 7


def test_a_worker_may_start_slowly_on_the_source_of_an_abandoned_call(threads, monkeypatch):
    monkeypatch.setenv("JAXDATA_WORKER_TIMEOUT", "0.1")
    monkeypatch.setattr(watch, "_CHECK_SECONDS", 0.01)
    futures = [Future() for _ in range(3)]
    futures[0].set_result(serving.Reply("a", 0, None, 0.01))
    workers = Workers.on(executor := Watched(None, lambda number: futures[number - 1]), "source")
    first = threads.submit(workers.call, len, abandoned := Future())
    wait_until(lambda: len(executor.sizes) == 2)
    abandoned.set_result(None)
    first.exception(10)
    second = threads.submit(workers.call, len, Future())
    time.sleep(0.4)
    futures[2].set_result(serving.Reply("a", 0, packed(7), 0.01))
    assert second.result(10) == 7


class OneReader:
    """A dataset that fails if two threads read it at once."""

    is_busy = False

    def __len__(self):
        return 64

    def __getitem__(self, index):
        assert not self.is_busy, "two readers"
        self.is_busy = True
        time.sleep(0.002)
        self.is_busy = False
        return {"image": np.full((4, 4, 3), index, np.uint8)}


@pytest.mark.parametrize("recipe", [[], CROP], ids=["copied", "cropped"])
def test_a_dataset_has_one_reader_with_one_thread(recipe, threads):
    loader = functools.partial(jd.Loader, OneReader(), recipe, batch_size=8, threads=1)
    assert digests(loader(executor=threads)) == digests(loader())


def test_a_dataset_has_one_reader_while_it_is_packed(threads, tmp_path):
    assert jd.pack(OneReader(), tmp_path / "pack", shard_size=8, threads=1, executor=threads)
    assert len(jd.load(tmp_path / "pack")) == 64


def test_a_worker_keeps_no_thread_for_a_source_that_it_has_dropped(threads):
    threads.submit(int).result()
    before = set(threading.enumerate())
    workers = Workers.on(threads, "source")
    assert workers.call(len, Future()) == 6
    workers.close()
    wait_until(lambda: not any(t.daemon for t in set(threading.enumerate()) - before), 5)


def test_enough_steps_are_in_flight_for_all_workers():
    source, workers = jd.ArraySource(np.zeros((2400, 2, 2), np.uint8)), 12
    state = {"busy": set(), "most": 0}

    class Counting(ThreadPoolExecutor):
        def submit(self, function, /, *args):
            def slowly():
                state["busy"].add(threading.get_ident())
                state["most"] = max(state["most"], len(state["busy"]))
                time.sleep(0.2 if state["most"] < workers else 0)
                state["busy"].discard(threading.get_ident())
                return function(*args)

            return super().submit(slowly)

    with Counting(workers) as executor:
        assert len(list(jd.Loader(source, batch_size=8, executor=executor))) == 300
    assert state["most"] == workers


def test_a_paused_loop_has_only_a_few_steps_built(threads):
    source = jd.ArraySource(np.zeros((2400, 2, 2), np.uint8))
    with iter(jd.Loader(source, batch_size=8, executor=(watched := Watched(threads)))) as batches:
        for _ in range(20):
            next(batches)
        time.sleep(0.2)
    assert len(watched.sizes) <= 20 + 2 * 3 + 12  # two for each thread, and those that were resent


def failed(error):
    (future := Future()).set_exception(error)
    return future


def test_a_lost_call_is_made_again(threads, tree):
    lossy = Watched(threads, lambda number: number in (2, 5, 9) and failed(OSError("gone")))
    loader = functools.partial(jd.Loader, jd.load(tree), WHOLE_RECIPE[:2], **OPTIONS, prefetch=1)
    assert digests(loader(executor=lossy)) == digests(loader())


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Future, "no worker has replied for .* JAXDATA_WORKER_TIMEOUT"),
        (lambda: failed(concurrent.futures.BrokenExecutor("all gone")), "all gone.* may be lost"),
        (lambda: failed(ModuleNotFoundError("No module named 'jaxdata'")), "Install this version"),
    ],
    ids=["silent", "broken", "not installed"],
)
def test_a_lost_cluster_is_an_error_and_the_loader_can_go_on(
    answer, message, threads, tree, monkeypatch
):
    monkeypatch.setenv("JAXDATA_WORKER_TIMEOUT", "0.5")
    is_lost = threading.Event()
    executor = Watched(threads, lambda _: is_lost.is_set() and answer())
    loader = functools.partial(jd.Loader, jd.load(tree), CROP, **OPTIONS | {"epochs": 5})
    seen = [next(batches := iter(loader(executor=executor)))]
    is_lost.set()
    with pytest.raises(RuntimeError, match=message):
        seen.extend(batches)
    is_lost.clear()
    assert digests([*seen, *batches]) == digests(loader())


def test_a_slow_step_is_not_a_lost_cluster(threads, monkeypatch):
    monkeypatch.setenv("JAXDATA_WORKER_TIMEOUT", "0.1")
    slow = ops.Apply(
        lambda index: time.sleep(1.5 * (index == 15)) or 0, input="index", output="slept"
    )
    source = jd.ArraySource(np.zeros((16, 2, 2), np.uint8))
    assert len(list(jd.Loader(source, [slow], batch_size=8, executor=threads, prefetch=1))) == 2


def test_closing_waits_for_no_worker_and_leaves_nothing(threads, tree):
    before, is_lost = set(threading.enumerate()), threading.Event()
    pending, kept = [], set(serving._kept)
    executor = Watched(
        threads, lambda _: is_lost.is_set() and (pending.append(Future()) or pending[-1])
    )
    loader = jd.Loader(jd.load(tree), CROP, batch_size=8, epochs=None, executor=executor)
    next(batches := iter(loader))
    is_lost.set()
    next(batches)
    wait_until(lambda: pending)
    del batches, loader
    gc.collect()
    wait_until(lambda: all(future.cancelled() for future in pending), 5)
    wait_until(lambda: not any("jaxdata" in t.name for t in set(threading.enumerate()) - before), 5)
    assert set(serving._kept) <= kept and threads.submit(int).result() == 0


def test_a_silent_cluster_does_not_delay_the_exit():
    program = """
import concurrent.futures as futures, numpy as np, jaxdata as jd
class Silent(futures.Executor):
    def submit(self, *call):
        return futures.Future()
source = jd.ArraySource(np.zeros((8, 2, 2), np.uint8))
(batches := iter(jd.Loader(source, batch_size=8, executor=Silent()))).start_prefetch()
"""
    assert run_python("-c", program, env={"JAXDATA_WORKER_TIMEOUT": "9999"}) == ""


@pytest.mark.parametrize(
    ("change", "undo", "message"),
    [
        (
            "import PIL.Image; PIL.real, PIL.__version__ = PIL.__version__, '9.0'",
            "import PIL; PIL.__version__ = PIL.real",
            r"PIL is 9.0 there and \d+",
        ),
        (
            "import jax; jax.config.update('jax_enable_x64', True)",
            "import jax; jax.config.update('jax_enable_x64', False)",
            "JAX_ENABLE_X64 is True there and False here",
        ),
    ],
    ids=["library", "setting"],
)
def test_a_worker_with_other_builds_is_refused_by_name(change, undo, message, pool, tree):
    run(pool, change)
    try:
        with pytest.raises(RuntimeError, match=message) as caught:
            next(iter(jd.Loader(jd.load(tree), CROP, batch_size=8, executor=pool)))
    finally:
        run(pool, undo)
    assert f"(process {pool.submit(os.getpid).result()})" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (shutil.rmtree, "cannot see .*ant/000.jpg, which this host can"),
        (lambda root: os.remove(root / "ant/027.jpg"), "cannot see .*ant/027.jpg"),
        (lambda root: write(root / "ant/027.jpg"), "other data at .*ant/027.jpg: it has"),
        (lambda root: write(root / "ant/027.jpg", b""), "other data at .*ant/027.jpg: it has 0"),
        (lambda root: make_tree(root, 90, seed=1), "other data at .*ant/000.jpg"),
    ],
    ids=["no folder", "no file", "another file", "an empty file", "other images"],
)
def test_a_worker_with_other_data_is_refused(change, message, pool, elsewhere):
    for folder in elsewhere:
        make_tree(folder / "images", 90)
    loader = functools.partial(jd.Loader, jd.load(f"{HERE}/images"), CROP, batch_size=32)
    assert digests(loader(executor=pool)) == digests(loader())
    change(elsewhere[1] / "images")
    with pytest.raises(RuntimeError, match=message):
        list(loader(executor=pool, on_error="skip"))


def test_a_file_that_is_damaged_only_on_a_worker_is_not_skipped(pool, elsewhere):
    for folder in elsewhere:
        file = make_tree(folder / "images", 90) / "ant/027.jpg"
    file.write_bytes(bytes(file.stat().st_size))
    status = os.stat(elsewhere[0] / "images/ant/027.jpg")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    time.sleep(0.05)  # so that the damage is older than the source
    source = jd.load(f"{HERE}/images")
    with pytest.raises(RuntimeError, match=r"other data at .*ant/027\.jpg: its bytes differ"):
        list(jd.Loader(source, CROP, batch_size=32, executor=pool, on_error="skip"))
    with pytest.raises(RuntimeError, match="its bytes differ"):
        jd.pack(source, elsewhere[0] / "pack", executor=pool, on_error="skip")


def test_a_copy_with_one_other_image_of_the_same_size_is_refused(pool, elsewhere):
    for folder, number in itertools.product(elsewhere, range(90)):
        write(folder / f"images/{number:02d}.bmp", encoded(drawn(8, 8, number), "BMP"))
    loader = functools.partial(jd.Loader, jd.load(f"{HERE}/images"), batch_size=32)
    assert digests(loader(executor=pool)) == digests(loader())
    write(elsewhere[1] / "images/07.bmp", encoded(drawn(8, 8, 99), "BMP"))  # which no sample has
    with pytest.raises(RuntimeError, match=r"other data at .*07\.bmp: its bytes differ"):
        list(loader(executor=pool))


def _masks(root, change):
    for number in range(90):
        write(root / f"images/{number:02d}.bmp", encoded(drawn(8, 8, number), "BMP"))
        mask = np.full((8, 8), change * (number == 7), np.uint8)
        write(root / f"masks/{number:02d}.bmp", encoded(mask, "BMP"))
    return lambda path: jd.subset(jd.load(path), range(90)), "07.bmp"


def _captions(root, change):
    for number in range(90):
        write(root / f"{number:02d}.bmp", encoded(drawn(8, 8, number), "BMP"))
        write(root / f"{number:02d}.json", b'{"n": %d}' % (change * (number == 7)))
    return functools.partial(jd.load, fields={"n": "json.n"}), "07.json"


def _frames(root, change):
    for number in range(180):
        seed = number + change * (number == 15)
        write(root / f"{number:03d}.bmp", encoded(drawn(8, 8, seed), "BMP"))
    return lambda path: jd.clips(jd.load(path), np.arange(180) // 2), "015.bmp"


def _arrays(root, change, name):
    root.mkdir(exist_ok=True)
    images = np.zeros((90, 96, 96), np.uint8)
    images[7, 50, 50] = change
    np.savez(root / name, images=images) if name.endswith("npz") else np.save(root / name, images)
    return lambda path: jd.load(f"{path}/{name}"), name


def _mapped_field(root, change):
    _arrays(root, change, "more.npy")
    images = jd.ArraySource(np.zeros((90, 96, 96), np.uint8))
    return lambda path: jd.with_fields(images, own=Segmentation(f"{path}/more.npy")), "more.npy"


@pytest.mark.parametrize(
    "make",
    [
        *(_masks, _captions, _frames, _mapped_field),
        *(functools.partial(_arrays, name=name) for name in ("all.npy", "all.npz")),
    ],
)
def test_any_file_that_a_step_reads_is_compared(make, pool, elsewhere):
    for folder in elsewhere:
        open_source, name = make(folder / "data", 0)
    loader = functools.partial(jd.Loader, open_source(f"{HERE}/data"), batch_size=32)
    assert digests(loader(executor=pool)) == digests(loader())
    make(elsewhere[1] / "data", 1)  # the change is in an example that no sample has
    with pytest.raises(RuntimeError, match=f"{name}: its bytes differ"):
        list(loader(executor=pool))


def test_a_large_copy_is_refused_unless_it_has_the_hosts_time(pool, elsewhere):
    for seconds, folder in enumerate(elsewhere):
        np.lib.format.open_memmap(folder / "all.npy", "w+", np.uint8, (1 << 18, 65, 64))
        os.utime(folder / "all.npy", (0, 1000.5 + seconds))
    loader = jd.Loader(jd.load(f"{HERE}/all.npy"), batch_size=8, executor=pool)
    with pytest.raises(RuntimeError, match=r"all\.npy has another time.*rsync -a"):
        next(iter(loader))
    os.utime(elsewhere[1] / "all.npy", (0, 1000))
    loader.close()
    with jd.Loader(jd.load(f"{HERE}/all.npy"), batch_size=8, executor=pool) as loader:
        assert next(iter(loader))["image"].shape == (8, 65, 64, 1)


def test_other_pixels_in_a_file_of_the_same_size_are_refused(pool, elsewhere):
    for level, folder in enumerate(elsewhere):
        np.savez(folder / "all.npz", images=np.full((8, 2, 2), level, np.uint8))
    with pytest.raises(RuntimeError, match=r"other data at .*all\.npz: its bytes differ"):
        list(jd.Loader(jd.load(f"{HERE}/all.npz"), batch_size=8, executor=pool))


@pytest.mark.parametrize("name", ["all.npy", "all.npz", "0.tar"])
def test_a_file_that_a_worker_cannot_see_is_named(name, pool, elsewhere):
    np.save(elsewhere[0] / "all.npy", np.zeros((8, 2, 2), np.uint8))
    np.savez(elsewhere[0] / "all.npz", images=np.zeros((8, 2, 2), np.uint8))
    write(elsewhere[0] / "0.tar", tar_bytes({"a.jpg": encoded(drawn())}))
    with pytest.raises(RuntimeError, match=f"cannot see .*{name}.*shared file system"):
        list(jd.Loader(jd.load(f"{HERE}/{name}"), batch_size=8, executor=pool))


def test_bad_files_are_raised_or_skipped_as_they_are_here(pool, tmp_path):
    write(make_tree(tmp_path / "images", 16) / "ant/003.jpg", "text")
    loader = functools.partial(jd.Loader, jd.load(tmp_path / "images"), CROP, batch_size=8)
    with pytest.raises(jd.DataError, match=r"ant/003\.jpg") as caught:
        list(loader(executor=pool))
    assert caught.value.path.endswith("003.jpg")
    remote, local = loader(executor=pool, on_error="skip"), loader(on_error="skip")
    with pytest.warns(UserWarning, match="skipped"):
        assert digests(remote) == digests(local)
    assert [*map(str, remote.errors)] == [*map(str, local.errors)] != []


def test_what_cannot_work_is_refused_at_once(threads, tree):
    with pytest.raises(TypeError, match="get_executor"):
        jd.Loader(jd.load(tree), batch_size=8, executor="127.0.0.1:8786")
    with pytest.raises(ValueError, match="leave out processes="):
        jd.Loader(jd.load(tree), batch_size=8, executor=threads, processes=2)


@pytest.mark.parametrize("encoding", ["original", "tiled"])
def test_a_pack_has_the_same_bytes(encoding, pool, tmp_path):
    write(make_tree(tmp_path / "images", 30) / "ant/003.jpg", "text")
    source, packs = jd.load(tmp_path / "images"), []
    for name, executor in {"here": None, "there": pool}.items():
        options = {"encoding": encoding, "shard_size": 8, "on_error": "skip", "executor": executor}
        with pytest.warns(UserWarning, match="skipped"):
            assert not jd.pack(source, tmp_path / name, part=(1, 2), **options)
            assert jd.pack(source, tmp_path / name, **options)
        packs.append({n: b for n, b in snapshot(tmp_path / name).items() if n.startswith("shard")})
    assert packs[0] == packs[1] and len(packs[0]) == 4 + 1


def test_a_file_that_changes_after_a_worker_read_it_is_noticed(threads, tmp_path, monkeypatch):
    def read_all_and_change_one(*arguments):
        records = list(records_of(*arguments))
        write(images / "cat/005.jpg", encoded(drawn(9, 9)))
        time.sleep(0.05)  # a file that changed within this tick has no stamp
        yield from records

    images, records_of = make_tree(tmp_path / "images", 6), writer.records_of
    with monkeypatch.context() as patch:
        patch.setattr(writer, "records_of", read_all_and_change_one)
        assert jd.pack(jd.load(images), tmp_path / "pack", shard_size=3, executor=threads)
    with pytest.raises(ValueError, match="packed from other data"):
        jd.pack(jd.load(images), tmp_path / "pack", shard_size=3)


def test_workers_build_the_index_in_the_hosts_cache(pool, tmp_path):
    make_tree(tmp_path / "images", 6, size=(300, 400))
    source = jd.load(tmp_path / "images")
    assert jd.index(source, part=(1, 2), executor=pool)[:2] == (3, 3)
    assert jd.datasets.indexing.coverage(source, np.arange(6)).indexed == 3
    here = jd.index(jd.load(tmp_path / "images", cache_dir=tmp_path / "other"))
    assert jd.index(source, executor=pool) == here and here.indexed == 6


def test_an_index_needs_a_shared_cache(pool, elsewhere, tree):
    with pytest.raises(RuntimeError, match="cannot see this host's cache folder"):
        jd.index(jd.load(tree, cache_dir=f"{HERE}/cache"), executor=pool)


def test_an_index_needs_the_hosts_size_limit(pool, tree, monkeypatch):
    pool.submit(int).result()  # the worker starts without the setting below
    monkeypatch.setenv("JAXDATA_INDEX_GB", "99")
    with pytest.raises(RuntimeError, match=r"JAXDATA_INDEX_GB is 16 on a worker and 99 on this"):
        jd.index(jd.load(tree), executor=pool)


@pytest.fixture
def shards(tmp_path):
    for shard in range(7):
        files = {f"{shard}{number}.jpg": encoded(drawn(8, 8)) for number in range(3)}
        write(tmp_path / f"shards/{shard}.tar", tar_bytes(files))
    return tmp_path / "shards"


def test_each_part_scans_only_its_own_shards(shards, own_cache, capsys):
    counts = []
    for part in ("0/3", "2/3", "1/3"):
        assert main(["index", str(shards), "--offsets-only", "--part", part]) == 0
        counts.append(len(list(own_cache.glob("offsets/*/*"))))
    assert counts == [3, 5, 7] and "in 3 of 7 shards" in capsys.readouterr().out
    scans = snapshot(own_cache / "offsets")
    assert len(jd.load(shards)) == 21 and snapshot(own_cache / "offsets") == scans


@pytest.mark.parametrize("part", ["0/1", "0/2"])
def test_a_part_that_cannot_save_its_offsets_fails(part, shards, capsys):
    flags = "--offsets-only", f"--part={part}", f"--option=cache_dir={shards}/cache"
    assert main(["index", str(shards), *flags]) == 1
    assert "the offsets could not be saved" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["webdataset", "tfrecord", "parquet", "zip", "sequence files"])
def test_workers_find_the_same_offsets(name, pool, tmp_path):
    rows = [
        {"image": encoded(drawn(4, 4, n), "PNG"), "label": 0, "text": "", "score": n}
        for n in range(8)
    ]
    path = tmp_path / "data" / formats_written.EVERY[name](tmp_path / "data", rows)
    with divided(Division(executor=(watched := Watched(pool)))):
        jd.load(path, cache_dir=tmp_path / "there")
    jd.load(path, cache_dir=tmp_path / "here")
    assert snapshot(tmp_path / "there/offsets") == snapshot(tmp_path / "here/offsets") != {}
    assert watched.sizes


@pytest.fixture(params=["processes", "executor"])
def workers(request, pool):
    return {"processes": 1} if request.param == "processes" else {"executor": pool}


@pytest.mark.filterwarnings("ignore:skipped")
def test_workers_have_pillows_settings(workers, tmp_path, monkeypatch):
    for number in range(8):
        data = encoded(drawn(40, 40, number), "BMP")
        write(tmp_path / f"{number}.bmp", data if number else data[:-200])
    loader = functools.partial(jd.Loader, jd.load(tmp_path), batch_size=8, on_error="skip")
    for is_lenient in True, False:
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
        with loader(**workers) as own:
            assert next(iter(own))["mask"].tolist() == [is_lenient] + [True] * 7


def test_a_file_that_changes_is_noticed_though_another_worker_reads_it_next(workers, tmp_path):
    source = jd.load(make_tree(tmp_path, 99, size=(8, 8)))
    with jd.Loader(source, CROP, batch_size=8, **workers) as loader:
        list(loader)
    write(tmp_path / source.names[27], encoded(drawn(8, 8, 1234)))
    with pytest.raises(jd.DataError, match=f"{source.names[27]}.*while it was open"):
        list(jd.Loader(source, CROP, batch_size=8, **workers))


def test_a_transform_that_exits_keeps_its_message(workers, tree):
    stop = ops.Apply(lambda _: sys.exit("a bad example"), input="label")
    with pytest.raises(SystemExit, match="a bad example"):
        list(jd.Loader(jd.load(tree), [*CROP, stop], batch_size=8, **workers))


def test_what_cannot_be_sent_or_understood_is_explained(workers, tree, monkeypatch):
    locked = ops.Apply(lambda label, lock=threading.Lock(): label, input="label")  # noqa: B008
    with pytest.raises(TypeError, match="Workers get the source and the transforms as a pickle"):
        list(jd.Loader(jd.load(tree), [*CROP, locked], batch_size=8, **workers))
    monkeypatch.setenv("JAXDATA_WORKER_TIMEOUT", "5m")
    with pytest.raises(ValueError, match="JAXDATA_WORKER_TIMEOUT must be a number"):
        list(jd.Loader(jd.load(tree), CROP, batch_size=8, **workers))


def test_a_pool_that_breaks_midway_says_what_to_do(threads, tree):
    executor = Watched(threads, lambda number: number > 3 and failed(BrokenProcessPool()))
    with pytest.raises(RuntimeError, match="resume on a new pool"):
        list(jd.Loader(jd.load(tree), CROP, batch_size=8, epochs=9, executor=executor))


def test_a_map_of_a_nameless_file_reaches_workers(workers):
    with tempfile.TemporaryFile() as file:
        images = np.memmap(file, np.uint8, "w+", shape=(8, 4, 4, 3))
        images[:] = np.arange(8)[:, None, None, None]
        loader = functools.partial(jd.Loader, jd.ArraySource(images), batch_size=8)
        assert digests(loader(**workers)) == digests(loader())
