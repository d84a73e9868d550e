"""The time for each image that holds the GIL, sampled by py-spy (`pip install py-spy`).

python benchmarks/gil.py SOURCE...
"""

import pathlib
import subprocess
import sys
import tempfile

from steady import steady

SECONDS, SAMPLES_A_SECOND = 20, 500


def measure(source):
    spy = pathlib.Path(sys.executable).with_name("py-spy")
    flags = f"record --gil --nonblocking --format=raw -r {SAMPLES_A_SECOND} -d {SECONDS}".split()
    with steady(source, 1) as loader, tempfile.NamedTemporaryFile("r") as samples:
        loader.start(SECONDS + 1)
        subprocess.run(
            [spy, *flags, "-o", samples.name, "-p", str(loader.pid)],
            capture_output=True,
            check=True,
        )
        held = sum(int(line.rpartition(" ")[2]) for line in samples)
        rate, _ = loader.result()
    return rate, 1e6 * held / SAMPLES_A_SECOND / SECONDS / rate


if __name__ == "__main__":
    print("| Source | Images/s on 1 thread | Microseconds that hold the GIL |\n|---|---|---|")
    for source in sys.argv[1:]:
        print("| {} | {:,.0f} | {:.1f} |".format(source, *measure(source)), flush=True)
