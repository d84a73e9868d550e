"""Runs one contender inside its own environment, and times it whenever `compare.py` asks."""

import gc
import itertools
import json
import os
import pathlib
import sys
import time

CORES = len(os.sched_getaffinity(0))
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHARDS, SHUFFLE_BUFFER = ("tar", "tfrecord", "parquet"), 1000

_WARM_UP_BATCHES = 8  # more than any contender has ready by then


def photo_files(folder):
    files = sorted(pathlib.Path(folder).glob("*/*"))
    classes = {name: label for label, name in enumerate(sorted({f.parent.name for f in files}))}
    return [str(file) for file in files], [classes[file.parent.name] for file in files]


def shard_files(job):
    return sorted(map(str, pathlib.Path(f"{job['data']}.{job['form']}.shards").iterdir()))


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def start_ray():
    import ray

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init("local", num_cpus=CORES, include_dashboard=False, log_to_driver=False)


def serve(build, settings):
    """`build(job, setting)` yields finished image batches for as long as it is asked."""
    job = json.loads(sys.argv[1])
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print too
    print(json.dumps([job["setting"]] if "setting" in job else settings), file=replies)
    for request in sys.stdin:
        setting, seconds = json.loads(request)
        print(json.dumps(_measured(build(job, setting), job, seconds)), file=replies)
        gc.collect()


def _read_into_page_cache(job):
    data = pathlib.Path(job["data"])
    for path in [data, *data.parent.glob(f"{data.name}.{job['form']}.*")]:
        for file in {file.resolve() for file in (path, *path.rglob("*")) if file.is_file()}:
            with file.open("rb") as stream:
                while stream.read(1 << 20):
                    pass


def _measured(batches, job, seconds):
    """Images a second, and the microseconds of CPU time that this process spends on each."""
    next(batches)  # which may write its files
    _read_into_page_cache(job)
    for images in itertools.islice(batches, _WARM_UP_BATCHES):
        shapes = job.get("shapes", [[3, job["size"], job["size"]]])
        assert images.shape[0] == job["batch"] and sorted(images.shape[1:]) in map(sorted, shapes)
    start, used = time.perf_counter(), time.process_time()
    for count, _ in enumerate(batches, 1):
        # Workers deliver in bursts, so stop after a whole round of them.
        if count % CORES == 0 and (elapsed := time.perf_counter() - start) > seconds:
            used = time.process_time() - used
            batches.close()
            images = count * job["batch"] / job.get("counted_together", 1)
            return images / elapsed, 1e6 * used / images
    raise RuntimeError("the contender ran out of batches")
