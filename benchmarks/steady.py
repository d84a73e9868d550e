"""One loader in a process of its own, which is timed whenever it is asked."""

import contextlib
import os
import subprocess
import sys
import time

BATCH = 256


def endless_loader(path, threads=None, normalize=False):
    """The standard recipe, on a source that is indexed and in the page cache."""
    import jaxdata as jd
    from jaxdata.datasets import recipes
    from jaxdata.system import kernels

    kernels.compile_all()
    source = jd.load(path)
    jd.index(source, progress=False)
    transforms = recipes.standard_geometry(recipes.natural_size(source))[0]
    transforms += [jd.ops.Normalize(0.5, 0.25)] * normalize
    return jd.Loader(
        source, transforms, batch_size=BATCH, shuffle=True, epochs=None, threads=threads
    )


class Steady:
    def __init__(self, process):
        self._process, self.pid = process, process.pid

    def start(self, seconds):
        """Returns once it has warmed up."""
        print(seconds, file=self._process.stdin, flush=True)
        self._process.stdout.readline()

    def result(self):
        """Images/s, and microseconds of CPU time for each."""
        return tuple(map(float, self._process.stdout.readline().split()))


@contextlib.contextmanager
def steady(path, threads):
    command = [sys.executable, __file__, str(path), str(threads)]
    env = {**os.environ, "JAX_PLATFORMS": "cpu"}  # several cannot share an accelerator
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as process:
        process.stdout.readline()
        yield Steady(process)


def _serve(path, threads):
    import jax

    loader = endless_loader(path, int(threads))
    loader[0]
    print("ready", flush=True)
    for seconds in map(float, sys.stdin):
        with iter(loader) as batches:
            for _ in range(loader.prefetch + 1):
                next(batches)
            print("warm", flush=True)
            start, cpu, count = time.perf_counter(), time.process_time(), 0
            while (elapsed := time.perf_counter() - start) < seconds:
                count += len(jax.block_until_ready(next(batches))["mask"])
            result = count / elapsed, 1e6 * (time.process_time() - cpu) / count
        print(*result, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
