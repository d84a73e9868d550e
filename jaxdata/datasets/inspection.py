"""Looks at data: a summary from a sample, and a check of every file."""

from __future__ import annotations

import collections
import functools
import hashlib
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.order import permutation
from jaxdata.sources.base import Source, open_example
from jaxdata.system import progress
from jaxdata.system.threads import parallel_map


def summarize(source: Source, sample: int = 1000) -> dict[str, Any]:
    """Counts for each class, and the sizes and formats of `sample` examples."""

    def look(index: int) -> tuple[int, int, str] | None:
        try:
            picture, _ = open_example(source, index)
        except DataError:
            return None
        return picture.height, picture.width, picture.format

    indices = permutation.sample(len(source), sample).tolist()
    seen = list(filter(None, parallel_map(look, indices)))
    labels, per_class = source.all_labels(), None
    if labels is not None and source.classes is not None:
        counts = np.bincount(labels[labels >= 0], minlength=len(source.classes)).tolist()
        per_class = dict(zip(source.classes, counts, strict=False))
    heights, widths, formats = zip(*seen, strict=True) if seen else ((), (), ())
    return {
        "examples": len(source),
        "classes": per_class,
        "sampled": len(indices),
        "unreadable": len(indices) - len(seen),
        "height": _spread(heights),
        "width": _spread(widths),
        "formats": dict(collections.Counter(formats).most_common()),
        "fields": {key: repr(field) for key, field in source.fields.items()},
        "columns": list(source.columns),
    }


def _spread(values: tuple[int, ...]) -> dict[str, int] | None:
    if not values:
        return None
    return {"min": min(values), "median": int(np.median(values)), "max": max(values)}


def check(splits: dict[str, Source], threads: int | None, show_progress: bool) -> dict[str, Any]:
    """Decodes everything. Lists what is bad, and images whose pixels are in several splits."""
    bad: list[dict[str, str]] = []
    places: dict[bytes, list[tuple[str, int]]] = collections.defaultdict(list)
    for split, source in splits.items():
        examine = functools.partial(_examine, source)
        results = parallel_map(examine, range(len(source)), threads)
        tracked = progress.track(results, f"Checking {split}", len(source), show=show_progress)
        for index, result in enumerate(tracked):
            if isinstance(result, bytes):
                places[result].append((split, index))
            else:
                bad.append({"split": split, "path": source.locate(index), "cause": result})
    duplicates = [
        [{"split": split, "path": splits[split].locate(index)} for split, index in group]
        for group in places.values()
        if len({split for split, _ in group}) > 1
    ]
    examples = {split: len(source) for split, source in splits.items()}
    return {"examples": examples, "bad": bad, "duplicates": duplicates}


def _examine(source: Source, index: int) -> bytes | str:
    """A digest of the example's pixels, or else what is wrong with it."""
    try:
        picture, _ = open_example(source, index)
        pixels = np.ascontiguousarray(picture.pixels())
        picture.verify()
    except DataError as error:
        return error.cause
    except OSError as error:
        return str(error)
    return hashlib.sha256(pixels.data).digest()[:16] + repr(pixels.shape).encode()
