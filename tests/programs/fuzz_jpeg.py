"""Feeds the header parser, the seek index and the decoder mutated JPEGs and mutated marks.

    JAXDATA_CHECK_KERNELS=1 PYTHONPATH=tests python tests/programs/fuzz_jpeg.py SEED CASES [FOLDER]

A run is a pure function of its seed. Any access out of bounds raises `IndexError`, and every
window must be libjpeg-turbo's, with marks and without.
"""

import collections
import contextlib
import os
import pathlib
import random
import sys
import tempfile

import numpy as np
import simplejpeg
from programs.jpegs import (
    SAMPLINGS,
    decoded,
    decoded_together,
    jpeg,
    lossless,
    marks_of,
    opened,
    progressive,
    random_box,
    resized_crops,
    turned,
)

import jaxdata as jd
from jaxdata.imaging.decode import open_image
from jaxdata.imaging.jpeg import marks as marking
from jaxdata.imaging.jpeg.header import READY, read_headers
from jaxdata.imaging.jpeg.seek_index import SeekIndex
from jaxdata.imaging.jpeg.streams import decode_streams
from jaxdata.system.blobs import Blobs

MAX_PIXELS = 2_000_000  # larger claims only make a case slow
GUARD = b"\xa5" * 4096
WORDS = [*map(bytes.fromhex, ["00", "ff", "ff00", "ffff", "0000", "7fff", "11", "22", "44", "10"])]
MARKERS = bytes.fromhex("c0 c1 c2 c3 c4 c9 d0 d7 d8 d9 da db dc dd e1 ee")
XMP = b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="6"/>'


def originals(folder):
    files = [
        turned(jpeg(70 + 9 * n, 150 - 7 * n, sampling, 100 - 6 * n, restarts, n % 2, seed=n), n + 1)
        for n, sampling in enumerate(SAMPLINGS)
        for restarts in (0, 1, 5)
    ]
    real = sorted(pathlib.Path(folder).rglob("*.jp*g")) if folder else []
    return [
        *files,
        jpeg(40, 60).replace(b"\xff\xdb", b"\xff\xe1\0%c%s\xff\xdb" % (len(XMP) + 2, XMP), 1),
        jpeg(200, 260, "444", 100, grain=1),  # more than a lane's buffer holds
        lossless(40, 40),
        progressive(files[3]),
        *(file.read_bytes() for file in real if file.stat().st_size < 60_000),
    ]


def mutated(data, rng, head):
    """About half of the changes fall in the first `head` bytes."""
    for _ in range(rng.choice([1, 1, 1, 2, 4, 16])):
        at = rng.randrange(max(rng.choice([min(head, len(data)), len(data)]), 1))
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])
        new = rng.choice(
            [
                flipped,
                flipped,
                rng.randbytes(rng.choice([1, 2, 8])),
                rng.choice(WORDS),
                bytes([255, rng.choice(MARKERS)]),
            ]
        )
        other = rng.randrange(len(data) + 1)
        tail = rng.choice([*[data[at + len(new) :]] * 12, data[at:], data[other:], data[-2:], b""])
        data = data[:at] + new + tail
    return data


def guarded(decode):
    """Checks that the decoder writes nothing past its buffer."""

    def call(*args, buffer, **options):
        room = bytearray(buffer) + GUARD
        try:
            return decode(*args, buffer=memoryview(room)[: len(buffer)], **options)
        finally:
            assert room.endswith(GUARD)
            buffer[:] = room[: len(buffer)]

    return call


def window(data, marks, box, reduction, color="rgb"):
    """With None for `marks`, it is libjpeg-turbo's."""
    try:
        return decoded(opened(data, marks, color), box, reduction).crop(box).pixels.tobytes()
    except jd.DataError:
        return None


def run_case(files, rng, index_file, counts, waiting):
    good = rng.choice(files)
    data = mutated(good, rng, good.find(b"\xff\xda") + 20) if rng.random() < 0.7 else good
    (header,) = headers = read_headers(blobs := Blobs.of([data]))
    if header["height"] * header["width"] > MAX_PIXELS:
        return
    if header["status"] != READY:
        counts["not for libjpeg-turbo"] += 1
        with contextlib.suppress(jd.DataError):
            open_image(data).pixels()
        return
    size = opened(data).sizes[0].tolist()
    spacing, box = rng.choice([None, 1, 2, 9]), random_box(rng, *size)
    reduction = rng.choice([1, 1, 2, 4, 8]) if min(size) > 64 else 1
    marks = marks_of(data, spacing)
    counts["with marks" if marks else "without marks"] += 1
    color = rng.choice(["rgb", "rgb", "bgr", "gray"])
    plain, *ours = (window(data, own, box, reduction, color) for own in (None, marks, b""))
    assert ours == [plain, plain]
    whole = window(data, None, (0, 0, *size), 1, color)
    assert window(data, b"", (0, 0, *size), 1, color) == whole
    assert (whole is None) == (plain is None), "whether it fails depends on the crop"

    # In a run, a damaged file shares the lanes with others.
    waiting.append((data, rng.choice([marks, b""]), box, window(data, None, box, 1)))
    if len(waiting) == 9:
        *run, expected = zip(*waiting, strict=True)
        assert decoded_together(*run) == list(expected)
        if readable := [data for data, *_, pixels in waiting if pixels]:
            seed = rng.randrange(10**6)
            assert resized_crops(readable, seed) == resized_crops(readable, seed, by_libjpeg=True)
        waiting.clear()

    # Wrong marks, which only a checksum's collision would let through, may give any pixels.
    other = marks_of(rng.choice([good, good, rng.choice(files)]), spacing)
    window(data, rng.choice([other, mutated(marks or other, rng, 8)]), box, reduction)

    if rng.random() < 0.1:
        index, example = SeekIndex(index_file, 4, 10**9), np.array([rng.randrange(4)])
        index.marks(example, blobs, headers, True)
        index_file.write_bytes(
            mutated(index_file.read_bytes()[:50_000] if index_file.exists() else b"", rng, 32)
        )
        assert index.marks(example, blobs, headers, False).at(0) in (b"", marks_of(data))
        counts["with a damaged index"] += 1


def main(first, count, folder=None):
    assert os.environ.get("JAXDATA_CHECK_KERNELS") == "1"
    simplejpeg.decode_jpeg = guarded(simplejpeg.decode_jpeg)
    marking.MIN_FILE_BYTES = 0
    decode_streams.load()
    files, counts, waiting = originals(folder), collections.Counter(), []
    with tempfile.TemporaryDirectory() as cache:
        for seed in range(int(first), int(first) + int(count)):
            try:
                run_case(files, random.Random(seed), pathlib.Path(cache, "index"), counts, waiting)
            except BaseException as error:
                error.add_note(f"in case {seed}, after {dict(counts)}")
                raise
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
