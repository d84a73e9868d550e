"""Input past a limit is refused at once, and memory follows the data."""

import os
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encoded, noise, run_python, tar_bytes, write

import jaxdata as jd

IMAGE = encoded(noise(4, 4, 3), "PNG")
CAPPED = """
import resource, sys, psutil, jaxdata as jd
jd.load, jd.fields
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + (1 << 30)] * 2)
resource.setrlimit(resource.RLIMIT_CPU, [30] * 2)
for path in sys.argv[1:]:
    try:
        jd.load(path, fields=["json.a"] * path.endswith("nested.tar"))[0]
    except jd.DataError as error:
        print(error.cause)"""


def test_ranges_nesting_and_names_past_their_limits(tmp_path):
    deep = b'{"a":' * 100_000 + b"1" + b"}" * 100_000
    write(tmp_path / "lines/a.png", IMAGE)
    write(tmp_path / "lines/metadata.jsonl", b'{"file_name": "a.png", "label": %s}' % deep)
    os.makedirs(tmp_path / "tree" / "/".join("a" * 150))
    paths = [
        tmp_path / "{0..99999999999}.tar",
        tmp_path / ("{0..999}" * 4 + ".tar"),
        tmp_path / ("{a,b}" * 40 + ".tar"),
        write(tmp_path / "nested.tar", tar_bytes({"0.png": IMAGE, "0.json": deep})),
        write(tmp_path / "name.tar", tar_bytes({"n" * 5000 + ".png": IMAGE})),
        write(tmp_path / "deep.tar", tar_bytes({"a/" * 150 + "0.png": IMAGE})),
        tmp_path / "tree",
    ]
    causes = run_python("-c", CAPPED, *paths).splitlines()
    assert ["the limit of" in cause for cause in causes] == [True] * len(paths), causes


@pytest.mark.parametrize(
    "label",
    [
        lambda n: n % 1000,
        lambda n: f"n{n % 1000:08d}",
        lambda n: [f"tag {n % 50}", "all"][: n % 2 + 1],
    ],
    ids=["numbers", "names", "tags"],
)
def test_opening_again_takes_little_memory_for_any_kind_of_label(tmp_path, label):
    rows = pa.table({"image": [IMAGE] * 10_000, "label": list(map(label, range(10_000)))})
    for number in range(10):
        pq.write_table(rows, tmp_path / f"{number}.parquet")
    jd.load(tmp_path)
    tracemalloc.start()
    count, (_, peak) = len(jd.load(tmp_path)), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 80 * count
