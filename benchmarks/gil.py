"""The time for each image that holds the GIL, sampled by py-spy (`pip install py-spy`).

python benchmarks/gil.py SOURCE...
"""

import json
import pathlib
import subprocess
import sys
import tempfile

SECONDS, SAMPLES_A_SECOND = 15, 250


def measure(source):
    python = pathlib.Path(sys.executable)
    with tempfile.NamedTemporaryFile("r") as samples:
        spy = f"record --gil --nonblocking --format=raw --rate={SAMPLES_A_SECOND}".split()
        bench = f"-m jaxdata bench --json --threads=1 --seconds={SECONDS}".split()
        command = [
            python.with_name("py-spy"),
            *spy,
            "-o",
            samples.name,
            "--",
            python,
            *bench,
            source,
        ]
        lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        stacks = [line.rpartition(" ") for line in samples]
    rate = json.loads(next(line for line in lines if line.startswith("{")))["images_per_second"]
    loading = ("images_per_second", "_worker")
    held = sum(int(count) for stack, _, count in stacks if any(name in stack for name in loading))
    return rate, 1e6 * held / SAMPLES_A_SECOND / SECONDS / rate


if __name__ == "__main__":
    print("| Source | Images/s on 1 thread | Microseconds that hold the GIL |\n|---|---|---|")
    for source in sys.argv[1:]:
        print("| {} | {:,.0f} | {:.0f} |".format(source, *measure(source)), flush=True)
