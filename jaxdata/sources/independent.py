"""Reads the images of a field with `follows=False`, as fast as a source's main images."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Sequence

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.stored import Stored
from jaxdata.imaging.pictures import PictureList, Unreadable
from jaxdata.keys import Integers
from jaxdata.sources.base import Source
from jaxdata.sources.reader import Reading, Run
from jaxdata.system.blobs import Blobs


def read_field(source: Source, key: str, values: Sequence[Stored], indices: Integers) -> Reading:
    """Opens a field's images in runs, as `read_run` does. Its JPEGs have their own seek index."""
    from jaxdata.imaging.jpeg.jpegs import open_jpegs
    from jaxdata.imaging.jpeg.seek_index import SeekIndex

    files: dict[int, bytes] = {}
    for place, value in enumerate(values):
        try:
            files[place] = value.encoded() or b""
        except DataError as error:
            yield Unreadable(place, error)
    if not files:
        return
    places, origin = np.array(list(files)), source.table.parts[0].reader.origin
    own = zlib.crc32(key.encode(), origin.names_key or 0)
    index = functools.partial(SeekIndex.of, origin.path, len(source), own, origin.disk)
    # Marks are kept by example, and a clip has many images.
    marks = Blobs.empty(len(places)) if source.has_frames else index
    blobs, color = Blobs.of(list(files.values())), values[0].field.color  # type: ignore[attr-defined]
    jpegs, others = open_jpegs(blobs, indices[places], color, source.exif, marks)
    yield from (Run(places[numbers], pictures, {}) for numbers, pictures in jpegs)
    opened = {}
    for place in places[others].tolist():
        try:
            opened[place] = values[place].picture(color, source.exif, files[place])
        except DataError as error:
            yield Unreadable(place, error)
    if opened:
        yield Run(np.array(list(opened)), PictureList(list(opened.values())), {})
