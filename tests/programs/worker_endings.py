"""A plain script, with no `__main__` guard, that ends loaders with workers in every way."""

import os
import sys
import threading

import grain
import jax
import psutil
from helpers import digests

import jaxdata as jd
from jaxdata import ops


class NoBackend(grain.transforms.Map):
    def map(self, example):
        jax.config.update("jax_num_cpu_devices", os.getpid())  # raises once a backend has started
        return example


def workers():
    return [c for c in psutil.Process().children() if "spawn_main" in " ".join(c.cmdline())]


def check(ending):
    assert not workers() and not os.listdir(shared)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("jaxdata")]
    print(ending)


shared = jd.workers._SHARED_MEMORY = sys.argv[2]  # in place of /dev/shm, which others use too
source, crop = jd.FolderSource(sys.argv[1]), ops.RandomResizedCrop(16)
loader = jd.Loader(source, [crop, NoBackend()], batch_size=8, epochs=9, processes=1)

with iter(loader) as batches:
    held = next(batches)
    assert len(workers()) == 1 and os.listdir(shared)
check("close")

for _ in loader:
    break
check("break")

try:
    for _ in loader:
        raise KeyError
except KeyError:
    check("exception")

assert digests(loader) == digests(jd.Loader(source, [crop], batch_size=8, epochs=9))
check("end")

try:
    for step, _ in enumerate(loader):
        if step == 0:
            workers()[0].kill()
except RuntimeError as error:
    assert "a loader worker died" in str(error)
    check("killed")

unfinished = iter(loader)
next(unfinished)
print("exit")
