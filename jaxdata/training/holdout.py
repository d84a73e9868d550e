"""The examples that a run held out, so that it scores the same ones after its data has changed."""

from __future__ import annotations

import collections
import contextlib
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.sources import contents
from jaxdata.sources.base import Source
from jaxdata.sources.views import taken
from jaxdata.system import sealed, storage
from jaxdata.system.texts import canonical

FILE = "holdout.json"

Record = dict[str, Any] | None  # of one of the run's sources; None if it has a split to evaluate on

OTHER_WAYS = (
    "To score other images, make them the val split of the dataset, or use `jaxdata predict`"
)


def save(workdir: pathlib.Path, halves: Sequence[tuple[Source, Source] | None]) -> None:
    """Records the holdout. `halves` has each source's whole train split and its held-out part."""
    records = [
        half
        and {
            "data": half[0].digest(),
            "loss": half[0].loss,
            "indices": half[1].indices.tolist(),
            "names": half[1].names and list(map(canonical, half[1].names)),
            "contents": contents.contents_of(half[1]),
        }
        for half in halves
    ]
    storage.write_text(workdir / FILE, sealed.dumps({"sources": records}, indent=None))


def read(workdir: pathlib.Path) -> list[Record] | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        content, is_sound = sealed.loads((workdir / FILE).read_bytes())
        return list(content["sources"]) if is_sound else None
    return None


def found_in(whole: Source, record: Record) -> Source:
    """The held-out examples that `whole` still has. Raises if its images are other ones."""
    if record is None:
        raise DataError(f"the run held nothing out of it. {OTHER_WAYS}", whole.path)
    indices = np.array(record["indices"], np.int64)
    if not (is_unchanged := whole.digest() == record["data"]):
        indices = (
            _by_name(whole, record)
            if record["names"]
            else np.where(indices < len(whole), indices, -1)
        )
    # A lossy pack and its source share no pixels, but their names say that these are the same.
    if is_unchanged and record["names"] and whole.loss != record.get("loss"):
        return taken(whole, indices)
    now = contents.contents_of(whole, indices[contents.sampled(len(indices))])
    # Where examples are known by their places, one other image shows that some have shifted.
    problem = contents.other_images(record["contents"], now, forgives=is_unchanged)
    if 2 * (gone := int((indices < 0).sum())) > len(indices):
        problem = f"{gone:,} of those {len(indices):,} examples are gone"
    if problem:
        raise DataError(
            f"it no longer has what the run held out: {problem}. {OTHER_WAYS}", whole.path
        )
    return taken(whole, indices[indices >= 0])


def _by_name(whole: Source, record: dict[str, Any]) -> Integers:
    """The index of each held-out name in `whole`, or -1 if it is gone or occurs twice."""
    wanted, places = set(record["names"]), collections.defaultdict(list)
    for index, name in enumerate(map(canonical, whole.names or ())):
        if name in wanted:
            places[name].append(index)
    found = (places[name] for name in record["names"])
    return np.array([own[0] if len(own) == 1 else -1 for own in found], np.int64)
