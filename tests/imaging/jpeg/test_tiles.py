"""The tiled records of version 1 packs."""

import itertools

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader
from helpers import FIXTURES, by_pillow

from jaxdata.imaging.jpeg.tiles import TiledPicture


def test_a_tiled_read_equals_the_crop_of_a_full_decode():
    shards = sorted(FIXTURES.glob("pack-v1/tiled/shard*"))
    records = [record for shard in shards for record in ArrayRecordReader(str(shard)).read_all()]
    assert len(records) == 3
    for record in records:
        picture = TiledPicture(memoryview(record), "rgb")
        full = by_pillow(record[record.index(b"\xff\xd8\xff\xe0") :])
        sides = [
            itertools.combinations(range(side + 1), 2) for side in (picture.height, picture.width)
        ]
        for (top, bottom), (left, right) in list(itertools.product(*sides))[::97]:
            pixels = picture.read(box := (top, left, bottom, right)).crop(box).pixels
            np.testing.assert_array_equal(pixels, full[top:bottom, left:right])
