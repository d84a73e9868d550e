"""Ray Data on a local Ray, with the crop of the Grain contender. The resize is not antialiased."""

import functools
import os

import harness
import jax
import numpy as np
import ray

_BATCHES = 2000


def read_and_crop(rows, files, labels):
    import cv2
    from run_grain import read_crop_flip

    cv2.setNumThreads(0)
    rng = np.random.default_rng(rows["id"][0])
    chosen = rng.integers(len(files), size=len(rows["id"]))
    images = [read_crop_flip((files[number], None), rng)["image"] for number in chosen]
    return {"image": np.stack(images), "label": labels[chosen]}


@functools.cache
def connect():
    os.environ["PYTHONPATH"] = os.path.dirname(os.path.abspath(__file__))  # for the workers
    harness.start_ray()
    ray.data.DataContext.get_current().enable_progress_bars = False


def build(job, batches_a_task):
    connect()
    files, labels = harness.photo_files(job["data"])
    rows = ray.data.range(_BATCHES * job["batch"], override_num_blocks=_BATCHES // batches_a_task)
    # With whole blocks, Ray Data fuses the two stages. Otherwise it reserves a core for each.
    dataset = rows.map_batches(read_and_crop, batch_size=None, fn_args=(files, np.array(labels)))
    for batch in dataset.iter_batches(batch_size=job["batch"], prefetch_batches=3):
        yield jax.block_until_ready(jax.device_put(batch))["image"]


if __name__ == "__main__":
    harness.serve(build, [1, 2])
