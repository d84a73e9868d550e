"""Starts a Ray or Dask cluster, uses it and loses it. It writes what it saw to seen.json.

Run it only through namespace.py, which also ends the cluster's processes.
"""

import argparse
import contextlib
import doctest
import json
import os
import pathlib
import re
import secrets
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import psutil
from helpers import ROOT, digest, digests, hosts, metrics, outputs, snapshot
from jax.experimental import multihost_utils
from programs.recipes import WHOLE_RECIPE

import jaxdata as jd
from jaxdata.cli import main as command
from jaxdata.executors import clusters

ADDRESS = "127.0.0.1:6379"
PID = jd.ops.Apply(lambda _: time.sleep(0.01) or os.getpid(), input="index", output="pid")
RECIPE = [*WHOLE_RECIPE[:3], *WHOLE_RECIPE[5:]]


def start(engine, scratch):
    if engine == "ray":
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()  # for the cluster and its clients
        own = f"--temp-dir={scratch} --object-store-memory=200000000 --node-ip-address=127.0.0.1"
        head = "start --head --num-cpus=2 --disable-usage-stats --include-dashboard=false"
        ray = sys.executable, "-m", "ray.scripts.scripts"
        subprocess.run([*ray, *head.split(), *own.split()], check=True)
        return
    scheduler = "distributed.cli.dask_scheduler --host=127.0.0.1 --port=6379 --no-dashboard"
    workers = f"distributed.cli.dask_worker {ADDRESS} --nworkers=2 --nthreads=1 --no-dashboard"
    for words in (scheduler, f"{workers} --host=127.0.0.1 --local-directory={scratch}"):
        subprocess.Popen([sys.executable, "-m", *words.split()])
    with clusters.connected(None, ADDRESS) as executor:
        executor.submit(int).result()


def connected(engine):
    return clusters.connected(*((ADDRESS, None) if engine == "ray" else (None, ADDRESS)))


def loader(transforms=RECIPE, source="photos", **options):
    options = {"batch_size": 8, "shuffle": True, "epochs": 4, **options}
    return jd.Loader(jd.load(source), transforms, **options)


def one_host(args):
    place = args.coordinator_address, args.num_processes, args.process_id
    jax.distributed.initialize(*place, cluster_detection_method="deactivate")
    with connected(args.engine) as executor:
        batches = loader(source="pack", shuffle_buffer=8, executor=executor)
        whole = (multihost_utils.process_allgather(batch, tiled=True) for batch in batches)
        pathlib.Path(f"host-{args.process_id}.json").write_text(json.dumps(digests(whole)))


def shards_of(pack):
    return [
        hash(data) for name, data in sorted(snapshot(pathlib.Path(pack)).items()) if "shard" in name
    ]


def use_commands(engine, seen):
    flag = f"--{engine}-address={ADDRESS}"
    assert command(["pack", "photos", "pack", "--shard-size=5", flag]) == 0
    assert command(["pack", "photos", "own", "--shard-size=5"]) == 0
    seen["pack"] = {"there": shards_of("pack"), "here": shards_of("own")}
    assert command(["index", "photos", flag]) == 0
    seen["indexed"] = jd.datasets.indexing.coverage(jd.load("photos"), np.arange(12)).indexed
    config = "data.source=photos data.image_size=8 data.holdout=0.25 batch_size=8 steps=2"
    settings = [f"--config.{field}" for field in config.split()]
    assert command(["train", *settings, "--workdir=run", flag]) == 0
    seen["trained steps"] = metrics(pathlib.Path("run"))[-1]["step"]


def run_manuals_example(engine):
    examples = re.findall(r"```py\n(.*?)```", (ROOT / "docs/scale.md").read_text(), re.DOTALL)
    exec(re.sub(r"head:\d+", ADDRESS, examples[engine == "dask"]), {})


def use_loaders(executor, seen):
    for case, options in {
        "plain": {},
        "shuffle_buffer": {"source": "pack", "shuffle_buffer": 8},
    }.items():
        there, here = loader(**options, executor=executor), loader(**options)
        seen[case] = {"there": digests(there), "here": digests(here)}
    with iter(loader(executor=executor)) as first, iter(loader()) as second:
        there = [next(first) for _ in range(3)]
        second.set_state(first.get_state())
        seen["resumed"] = {"there": digests([*there, *second]), "here": seen["plain"]["here"]}

    there, pids = [], set()
    for step, batch in enumerate(loader([*RECIPE[:1], PID], epochs=20, executor=executor)):
        pids.add(pid := int(batch.pop("pid")[0]))
        there.append(digest(batch))
        if step == 10:
            psutil.Process(pid).kill()
    seen["killed worker"] = {"there": there, "here": digests(loader(RECIPE[:1], epochs=20))}
    seen["workers"] = len(pids)


def lose(executor, seen):
    batches = iter(loader([*RECIPE[:1], PID], epochs=None, executor=executor))
    for _ in range(6):
        next(batches)
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid not in (1, os.getpid()):  # in this namespace, all others are the cluster
                process.kill()
    started = time.monotonic()
    try:
        for _ in batches:
            pass
    except RuntimeError as error:
        seen["lost"] = {"message": str(error), "seconds": time.monotonic() - started}


def main(engine, scratch):
    assert os.getppid() == 1 and [name for _, name in socket.if_nameindex()] == ["lo"]
    seen = {}
    start(engine, scratch)
    use_commands(engine, seen)
    run_manuals_example(engine)
    if engine == "ray":
        os.environ["RAY_ADDRESS"] = ADDRESS  # what "auto" finds
        (example,) = doctest.DocTestFinder(recurse=False).find(jd.RayExecutor, globs={})
        assert doctest.DocTestRunner().run(example) == (0, 3)
        first, second = jd.RayExecutor(ADDRESS), jd.RayExecutor(ADDRESS)
        first.shutdown()
        with second:
            assert second.submit(int, "7").result() == 7
    with hosts(2, 1, __file__, engine) as processes:
        outputs(processes)
    with connected(engine) as executor:
        use_loaders(executor, seen)
        there = [json.loads(pathlib.Path(f"host-{n}.json").read_text()) for n in range(2)]
        seen["two hosts"] = {"there": there, "here": [seen["shuffle_buffer"]["here"]] * 2}
        lose(executor, seen)
        pathlib.Path("seen.json").write_text(json.dumps(seen))
        os._exit(0)  # Ray and Dask would wait for the cluster as they disconnect


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("engine")
    parser.add_argument("--coordinator-address")
    parser.add_argument("--num-processes", type=int)
    parser.add_argument("--process-id", type=int)
    args = parser.parse_args()
    one_host(args) if args.coordinator_address else main(args.engine, os.environ["TMPDIR"])
