"""Looks at data: a summary from a sample, and a check of every file."""

from __future__ import annotations

import collections
import functools
import hashlib
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.label import class_sizes
from jaxdata.imaging import facts
from jaxdata.imaging.pixels import COLORS, NATIVE
from jaxdata.samplers import permutation
from jaxdata.sources import frames
from jaxdata.sources.base import Source, open_example, require_images, with_fields_open
from jaxdata.sources.holding import map_examples
from jaxdata.system import progress
from jaxdata.system.numeric import as_bytes

_FORMAT_TRIES = 1000


def summarize(source: Source, sample: int = 1000) -> dict[str, Any]:
    """A summary of a source: its classes and fields, and the sizes and formats of a sample."""

    def look(index: int) -> tuple[Any, ...] | None:
        try:
            picture, _ = open_example(source, index)
            bits, alpha, count = facts.facts(picture)
            count = frames.frame_count(source, index) if source.has_frames else count
            return picture.height, picture.width, picture.format, bits, alpha, count
        except DataError:
            return None

    indices = np.sort(permutation.sample(len(source), sample if source.has_images else 0))
    seen = list(filter(None, map_examples(look, source, indices)))
    heights, widths, formats, bits, alphas, lengths = zip(*seen, strict=True) if seen else [()] * 6
    return {
        "format": source.format,
        "examples": len(source),
        "left_out": list(source.left_out),
        "classes": _class_counts(source),
        "sampled": len(indices),
        "unreadable": len(indices) - len(seen),
        "height": _spread(heights),
        "width": _spread(widths),
        "formats": dict(collections.Counter(formats).most_common()),
        "bits": {str(depth): count for depth, count in collections.Counter(bits).most_common()},
        "with_alpha": sum(alphas),
        "with_more_frames": sum(count > 1 for count in lengths),
        **({"frames": _spread(lengths)} if source.has_frames else {}),
        "fields": {key: repr(field) for key, field in source.fields.items()},
        "columns": list(source.columns),
    }


def _class_counts(source: Source) -> dict[str, int] | None:
    """How many examples each class has, or for detection data how many boxes."""
    labels = source.all_labels()
    if labels is None and source.classes and "box_labels" in source.held_values(np.arange(1)):
        labels = source.column("box_labels")
    if labels is None or source.classes is None:
        return None
    counts = class_sizes(labels, len(source.classes)).tolist()
    return dict(zip(source.classes, counts, strict=False))


class PixelFormat(NamedTuple):
    dtype: str
    channels: int


def pixel_format(source: Source) -> PixelFormat:
    """The type and the channels of a source's images, going by the first readable one."""
    require_images(source, "this")
    if source.color in COLORS:
        return PixelFormat("uint8", COLORS[source.color])
    first = None
    for index in range(min(len(source), _FORMAT_TRIES)):
        try:
            pixels = open_example(source, index)[0].pixels()
            return PixelFormat(pixels.dtype.name, pixels.shape[2])
        except DataError as error:
            first = first or error.at(source.locate(index))
    raise DataError(f"its first images cannot be read, such as {first}", source.path)


def color_of(source: Source) -> str:
    """What the channels of a source are, at any depth: "gray", "rgb", "bgr" or else "native"."""
    if source.color in COLORS:
        return source.color
    return {1: "gray", 3: "rgb"}.get(pixel_format(source).channels, NATIVE)


def _spread(values: tuple[int, ...]) -> dict[str, int] | None:
    if not values:
        return None
    return {"min": min(values), "median": int(np.median(values)), "max": max(values)}


def check(splits: dict[str, Source], threads: int | None, show_progress: bool) -> dict[str, Any]:
    """Decodes every example, and lists those that are bad, blank, or in several splits."""
    faults: dict[str, list[dict[str, str]]] = {"bad": [], "blank": []}
    places: dict[bytes, list[tuple[str, int]]] = collections.defaultdict(list)
    for split, source in splits.items():
        examine = functools.partial(_examine, source)
        results = map_examples(examine, source, range(len(source)), threads)
        tracked = progress.track(results, f"Checking {split}", len(source), show=show_progress)
        for index, (digest, cause) in enumerate(tracked):
            if digest is not None:
                places[digest].append((split, index))
            if cause is not None:
                fault = {"split": split, "path": source.locate(index), "cause": cause}
                faults["bad" if digest is None else "blank"].append(fault)
    duplicates = [
        [{"split": split, "path": splits[split].locate(index)} for split, index in group]
        for group in places.values()
        if len({split for split, _ in group}) > 1
    ]
    examples = {split: len(source) for split, source in splits.items()}
    return {"examples": examples, **faults, "duplicates": duplicates}


def _examine(source: Source, index: int) -> tuple[bytes | None, str | None]:
    """An example's digest, or None if it is unreadable, and what is wrong with it, if anything."""
    try:
        picture, values = with_fields_open(source, open_example(source, index))
        pixels = np.ascontiguousarray(picture.pixels())
        facts.verify(picture)
        every = hashlib.sha256()
        blank = facts.why_blank(picture, pixels) if source.has_images else None
        for _, (frame, _) in frames.open_frames(source, index) if source.has_frames else ():
            every.update((own := np.ascontiguousarray(frame.pixels())).view(np.uint8).data)
            facts.verify(frame)
            blank = blank and facts.why_blank(frame, own)
    except DataError as error:
        return None, error.cause
    except OSError as error:
        return None, str(error)
    if not source.has_images:
        every.update(b"".join(as_bytes(values[key]) for key in source.fields))
        return every.digest(), None
    every.update(pixels.view(np.uint8).data)
    return every.digest()[:16] + repr(pixels.shape).encode(), blank
