"""Reads chosen frames of a source's clips or videos."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.base import Example
from jaxdata.imaging.pictures import Unreadable
from jaxdata.keys import Integers
from jaxdata.samplers import permutation
from jaxdata.sources.base import Source, open_example, with_fields_open
from jaxdata.sources.columns import gathered
from jaxdata.sources.reader import Opened, Reading
from jaxdata.sources.stores.frames import FrameStore

MAX_WHOLE_BYTES = 2 << 30


def frame_count(source: Source, index: int) -> int:
    part, _, record = source.table.row(index)
    return cast(FrameStore, part.reader.store).frame_count(record)


def common_length(source: Source) -> int | None:
    """The number of frames in an example, if all are known to have as many."""
    lengths = {cast(FrameStore, store).length for store in source.stores}
    return lengths.pop() if len(lengths) == 1 else None


def fields_of_clips(source: Source) -> set[str]:
    """The fields that have one value for a whole example, and so no time axis."""
    return {key for part in source.table.parts for key in (*part.values, *part.reader.fields)}


def read_frames(source: Source, indices: Integers, numbers: Integers) -> Reading:
    """Opens the frames in `numbers`, which has a row for each example, as `read_run` would.

    Places are those in `numbers.ravel()`. Each frame gets its example's label and fields.
    """
    count = numbers.shape[1]
    for part, places, rows in source.table.by_part(indices):
        reader, values = part.reader, dict[int, Example]()
        for number, record in enumerate((records := part.records(rows)).tolist()):
            try:
                values[number] = reader.values(record)
            except DataError as error:
                yield Unreadable(int(places[number]) * count, error)
        places, records = places[list(values)], records[list(values)]
        known = source.held_values(indices[places]) | {
            key: gathered([own[key] for own in values.values()], field.dtype)
            for key, field in reader.fields.items()
        }
        spots = (places[:, None] * count + np.arange(count)).ravel()
        store = cast(FrameStore, reader.store)
        for run in store.read_frames(records, numbers[places], reader.decoding):
            if isinstance(run, Unreadable):
                yield run._replace(number=int(spots[run.number]))
            else:
                columns = {key: column[run.places // count] for key, column in known.items()}
                yield run._replace(places=spots[run.places], columns=run.columns | columns)


def open_frames(
    source: Source, index: int, numbers: Integers | None = None
) -> Iterator[tuple[int, Opened]]:
    """Some or all frames of one example, in any order, each with its place among `numbers`."""
    numbers = np.arange(frame_count(source, index)) if numbers is None else numbers
    for run in read_frames(source, np.array([index]), numbers[None]):
        if isinstance(run, Unreadable):
            raise run.error
        for number, place in enumerate(run.places.tolist()):
            yield place, with_fields_open(source, (run.pictures[number], run.example(number)))


def one_image(source: Source, index: int) -> Opened:
    """`open_example`, but a clip gives a frame at random, since many clips start alike."""
    if not source.has_frames:
        return open_example(source, index)
    number = permutation.sample(frame_count(source, index), 1, index)
    (run,) = read_frames(source, np.array([index]), number[None])
    if isinstance(run, Unreadable):
        raise run.error
    return run.pictures[0], run.example(0)


def whole_clip(source: Source, index: int) -> Example:
    """An example with all of its frames, as `source[index]` gives it."""
    count, frames = frame_count(source, index), dict[int, Example]()
    for place, (picture, values) in open_frames(source, index):
        frames[place] = values | ({"image": picture.pixels()} if source.has_images else {})
        if source.has_images and count * frames[place]["image"].nbytes > MAX_WHOLE_BYTES:
            raise DataError(
                f"its {count:,} frames take more than the limit of 2 GiB. Take some of them, with "
                "a Loader and an op such as UniformFrames"
            )
    example: dict[str, Any] = dict(frames[0])
    for key in example.keys() - {"label", *fields_of_clips(source)}:
        each = [frames[place][key] for place in range(count)]
        is_even = {getattr(own, "shape", None) for own in each} == {np.shape(each[0])}
        example[key] = np.array(each) if is_even else each
    return example
