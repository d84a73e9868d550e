"""Feeds the parsers damaged and oversized files, under a cap on memory."""

import contextlib
import gzip
import pathlib
import pickle
import random
import resource
import struct
import sys
import tarfile
import time
import warnings

import numpy as np
import psutil
import pytest
from helpers import cifar_batch, drawn, encoded, idx_bytes, noise, sequence_file, tar_bytes, write

import jaxdata as jd

folder = pathlib.Path(sys.argv[1])
warnings.simplefilter("ignore")
write(folder / "a.jpg")
write(folder / "b c.jpg")
records = {"a\n1": noise(3, 3, 3), "b\n2": noise(2, 4, 3)}
batch = cifar_batch(noise(1, 32, 32, 3), [1])
GOOD = {
    "a-images-idx3-ubyte": idx_bytes(noise(2, 3, 3)),
    "b-images-idx3-ubyte.gz": gzip.compress(idx_bytes(noise(2, 3, 3)), mtime=0),
    "data_batch_1.bin": batch,
    "data_batch_1": pickle.dumps({"labels": [1], "data": noise(1, 3072)}, 4),
    "cifar-10-binary.tar.gz": tar_bytes({"data_batch_1.bin": batch}, "w:gz"),
    "list.txt": b"a.jpg 1,2\nb c.jpg 3\n",
    "list.csv": b'Title\npath;label;x\na.jpg;cat;1\n"b c.jpg";dog;2\n',
    **{f"{kind}.seq": sequence_file(records, kind) for kind in ("none", "record", "block")},
    "baseline.jpg": encoded(drawn(20, 20), exif=b"Exif\0\0II*\0\x08\0\0\0\0\0"),
    "progressive.jpg": encoded(drawn(20, 20), progressive=True),
}


def read(name, data):
    file = write(folder / name, data)
    return list(jd.ExternalSource([data]) if name.endswith(".jpg") else jd.load(file))


def mutated(data, rng):
    at = rng.randrange(rng.choice([min(len(data), 200), len(data)]))
    new = rng.choice([rng.randbytes(1), b"\xff\xff", b"\x7f\xff\xff\xff", b"\0", b'"', b"\n", b","])
    head, tail = data[:at], data[at:]
    return rng.choice(
        [head, head + new + tail, head + tail[1:], *[head + new + tail[len(new) :]] * 3]
    )


# The libraries that reading loads take address space too, so they come before the cap.
for name, good in GOOD.items():
    assert read(name, good)
cap = psutil.Process().memory_info().vms + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name, good in GOOD.items():
    rng, slowest = random.Random(name), 0
    for _ in range(500):
        start, data = time.process_time(), mutated(good, rng)
        with contextlib.suppress(jd.DataError):
            assert all(example["image"].dtype == np.uint8 for example in read(name, data))
        slowest = max(slowest, time.process_time() - start)
    assert slowest < 5, name

# Small files that unpack to more than the limits.
member = tarfile.TarInfo("train.bin")
member.size = 2 << 30
zeros = gzip.compress(bytes(1 << 24))
OVERSIZED = {
    "c-images-idx3-ubyte.gz": gzip.compress(struct.pack(">4I", 0x803, 9 << 10, 1024, 1024))
    + zeros * 600,
    "cifar-100-binary.tar.gz": gzip.compress(member.tobuf()) + zeros * 130,
    "huge.jpg": GOOD["baseline.jpg"].replace(b"\0\x14\0\x14", b"\xf0\0\xf0\0", 1),
}
for name, data in OVERSIZED.items():
    with pytest.raises(jd.DataError, match="limit of"):
        read(name, data)
print(f"{len(GOOD)} damaged, {len(OVERSIZED)} oversized")
