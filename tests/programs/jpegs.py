"""JPEGs of every layout, and their windows as the loader decodes them."""

import struct
from unittest import mock

import cv2
import jax
import numpy as np
from helpers import by_pillow, drawn, encoded, noise

import jaxdata as jd
from jaxdata.imaging.jpeg import decoder
from jaxdata.imaging.jpeg.decoder import find_marks
from jaxdata.imaging.jpeg.header import read_headers
from jaxdata.imaging.jpeg.jpegs import Jpegs
from jaxdata.imaging.pictures import Unreadable
from jaxdata.system.blobs import Blobs

COMMON = ("grey", "444", "422", "420")
SAMPLINGS = (*COMMON, "440", "411")


def jpeg(height, width, sampling="420", quality=90, restarts=0, optimised=False, grain=0.2, seed=0):
    levels = drawn(height, width, seed) * (1 - grain) + noise(height, width, 3, seed=seed) * grain
    image = levels.astype(np.uint8)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, int(optimised)]
    options += [cv2.IMWRITE_JPEG_RST_INTERVAL, restarts]
    if sampling == "grey":
        image = image[..., 0]
    else:
        factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor]
    _, data = cv2.imencode(".jpg", image, options)
    return data.tobytes()


def drawn_photo(seed):
    """A JPEG of ImageNet's usual size, with edges at every scale, as a photo has."""
    rng, image = np.random.default_rng(seed), drawn(375, 500, seed)
    for radius in np.geomspace(100, 2, 150).astype(int).tolist():
        center, color = rng.integers((500, 375)).tolist(), rng.integers(256, size=3).tolist()
        cv2.circle(image, center, radius, color, cv2.FILLED, cv2.LINE_AA)
    grainy = image * 0.9 + noise(*image.shape, seed=seed) * 0.1
    return encoded(grainy.astype(np.uint8), quality=90)


def progressive(data):
    return encoded(by_pillow(data), progressive=True)


def turned(data, orientation):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)
    return data[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + data[2:]


def lossless(height, width):
    """A lossless JPEG in which every difference is zero, so every level is 128."""
    frame = b"\xff\xc3" + struct.pack(">HBHHB", 17, 8, height, width, 3) + b"R\x11\0G\x11\0B\x11\0"
    table = b"\xff\xc4\0\x14\0\x01" + bytes(16)
    scan = b"\xff\xda\0\x0c\x03R\0G\0B\0\x01\0\0" + bytes(-(-height * width * 3 // 8))
    return b"\xff\xd8" + frame + table + scan + b"\xff\xd9"


def marks_of(data, spacing=None):
    if not (headers := read_headers(files := Blobs.of([data])))["is_common"]:
        return b""
    return find_marks(files.memory, headers, spacing and np.array([spacing])).at(0)


def opened(data, marks=b"", color="rgb"):
    """With None for `marks`, libjpeg-turbo decodes it."""
    headers = read_headers(files := Blobs.of([data]))
    headers["is_common"] &= marks is not None
    return Jpegs(files, headers, np.zeros(1, np.int64), color, True, Blobs.of([marks or b""]))


def decoded(jpegs, box, reduction=1):
    """The patch that covers `box`."""
    (result,) = jpegs.decode(np.array([box]), np.array([reduction]))
    if isinstance(result, Unreadable):
        raise result.error
    return result.patch(0)


def decoded_together(files, marks, boxes, color="rgb"):
    """The pixels under each box, or None for a file that is unreadable."""
    blobs, count, results = Blobs.of(files), len(files), {}
    jpegs = Jpegs(blobs, read_headers(blobs), np.arange(count), color, True, Blobs.of(marks))
    for patches in jpegs.decode(np.array(boxes), np.ones(count, np.int64)):
        if isinstance(patches, Unreadable):
            results[patches.number] = None
            continue
        for n, patch in zip(patches.numbers.tolist(), patches.each(), strict=True):
            results[n] = patch.crop(boxes[n]).pixels.tobytes()
    return [results[n] for n in range(count)]


def resized_crops(files, seed, by_libjpeg=False):
    """A batch of them, for which our decoder also resamples each window."""
    interpolation = ["bilinear", "bicubic"][seed % 2]
    ops = [
        jd.ops.RandomResizedCrop(seed % 50 + 1, interpolation=interpolation),
        jd.ops.RandomFlip(),
    ]
    source = jd.ExternalSource([{"image": data} for data in files], color="rgb")
    with mock.patch.object(decoder, "is_ready", lambda: not by_libjpeg):
        loader = jd.Loader(source, ops, batch_size=len(files), seed=seed, sharding=jax.devices()[0])
        return loader.host_batches[0]["image"].tobytes()


def random_box(rng, height, width):
    (top, bottom), (left, right) = (
        sorted(rng.sample(range(side + 1), 2)) for side in (height, width)
    )
    return top, left, bottom, right


def is_windowed(patch, jpegs):
    """Whether our decoder made it. libjpeg-turbo gives the whole image."""
    return bool((np.array(patch.pixels.shape[:2]) < jpegs.sizes[0] // patch.reduction).any())
