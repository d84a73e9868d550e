"""Drawn images, files in each format, and processes for the tests."""

import contextlib
import hashlib
import io
import json
import os
import pathlib
import signal
import socket
import struct
import subprocess
import sys
import tarfile
import time
import zlib

import numpy as np
from PIL import Image

ROOT = pathlib.Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
PROGRAMS = ROOT / "tests/programs"


def drawn(height=48, width=64, seed=0):
    """Smooth colours with fine grain, a little like a photo."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 236, (5, 6, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC))
    return (smooth + rng.integers(-6, 7, smooth.shape)).clip(0, 255).astype(np.uint8)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def encoded(image, format="JPEG", **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        stream, format, **options
    )
    return stream.getvalue()


def by_pillow(file, mode="RGB"):
    return np.asarray(
        Image.open(io.BytesIO(file) if isinstance(file, bytes) else file).convert(mode)
    )


def write(path, data=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = encoded(drawn(8, 8)) if data is None else data
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def make_tree(root, count, size=None, classes=("ant", "bee", "cat"), seed=0):
    for number in range(count):
        height, width = size or (40 + number * 7 % 50, 40 + number * 11 % 60)
        image = drawn(height, width, 1000 * seed + number)
        write(root / classes[number % len(classes)] / f"{number:03d}.jpg", encoded(image))
    return root


def idx_bytes(array):
    code = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}[array.dtype.str[1:]]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def tar_bytes(files, mode="w"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def cifar_batch(images, *labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    return np.column_stack([*labels, planes]).astype(np.uint8).tobytes()


def sequence_file(images, compression):
    """BigDL's records, by key, in Hadoop's layout. Each must be under 128 bytes."""

    def text(data):
        return bytes([len(data)]) + data if len(data) < 128 else b"\x8f%c%s" % (len(data), data)

    keys = [text(key.encode()) for key in images]
    values = [
        text(struct.pack(">ii", *image.shape[1::-1]) + image[..., ::-1].tobytes())
        for image in images.values()
    ]
    sync, flags = bytes(range(16)), bytes([compression != "none", compression == "block"])
    codec = text(b"org.apache.hadoop.io.compress.DefaultCodec") * flags[0]
    data = b"SEQ\x06" + text(b"org.apache.hadoop.io.Text") * 2 + flags + codec + bytes(4) + sync
    if compression == "block":
        parts = [p for c in (keys, values) for p in (bytes(map(len, c)), b"".join(c))]
        blocks = b"".join(text(zlib.compress(part)) for part in parts)
        return data + b"\xff" * 4 + sync + bytes([len(keys)]) + blocks
    for key, value in zip(keys, map(zlib.compress, values) if flags[0] else values, strict=True):
        data += struct.pack(">ii", len(key + value), len(key)) + key + value
    return data


def mean_error(first, second):
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def box_distance(corners, sizes, percentiles):
    """The Kolmogorov-Smirnov distance of top, left, area and ratio from recorded percentiles."""
    measures = np.array([*corners.T, sizes.prod(axis=1), sizes[:, 1] / sizes[:, 0]])[:, None]
    shares, limits = np.arange(1, 100) / 100, percentiles[..., None]
    below, up_to = (measures < limits).mean(axis=2), (measures <= limits).mean(axis=2)
    return max((below - shares).max(), (shares - up_to).max())


def digest(batch):
    parts = (name.encode() + np.asarray(batch[name]).tobytes() for name in sorted(batch))
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def digests(batches):
    return [digest(batch) for batch in batches]


def metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def snapshot(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.005)
    return result


@contextlib.contextmanager
def python(*args, env=(), **options):
    """A Python process in a group of its own, none of which outlives the block."""
    process = subprocess.Popen(
        [sys.executable, *map(str, args)],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests"), **dict(env)},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run_python(*args, **options):
    """What a program that must succeed quietly prints."""
    with python(*args, **options) as process:
        out, err = process.communicate(timeout=300)
    assert process.returncode == 0 and "Traceback" not in err and "leaked" not in err, err
    return out


@contextlib.contextmanager
def hosts(count, devices, *args):
    """Processes that `jax.distributed` joins on loopback. `args` may hold `{host}`."""
    address = f"127.0.0.1:{free_port()}"
    env = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_COORDINATOR_BIND_ADDRESS": address}
    flags = f"--coordinator-address={address}", f"--num-processes={count}", "--process-id={host}"
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                python(*(str(a).replace("{host}", str(host)) for a in (*args, *flags)), env=env)
            )
            for host in range(count)
        ]


def outputs(processes, timeout=240):
    results = [process.communicate(timeout=timeout) for process in processes]
    for process, (_, err) in zip(processes, results, strict=True):
        assert process.returncode == 0 and "Traceback" not in err, err
    return [out for out, _ in results]
