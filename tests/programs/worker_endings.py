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
    return psutil.Process().children()


def check(ending):
    assert not workers()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("jaxdata")]
    print(ending)


source, crop = jd.FolderSource(sys.argv[1]), ops.RandomResizedCrop(16)
loader = jd.Loader(source, [crop, NoBackend()], batch_size=8, epochs=9, processes=1)
expected = digests(jd.Loader(source, [crop], batch_size=8, epochs=9))

for _ in loader:
    break
(first,) = workers()
assert digests(loader) == expected and workers() == [first]
loader.close()
check("close")

batches = iter(loader)
seen = [next(batches)]
workers()[0].kill()
try:
    seen.extend(batches)
except RuntimeError as error:
    assert "a loader worker died" in str(error)
    check("killed")
assert digests([*seen, *batches]) == expected

del loader, batches
check("dropped")

unfinished = iter(jd.Loader(source, [crop], batch_size=8, processes=1))
next(unfinished)
print("exit")
