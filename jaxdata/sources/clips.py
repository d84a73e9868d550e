"""`jd.clips`: examples that are groups of another source's examples."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError
from jaxdata.fields import Field
from jaxdata.imaging.pictures import Unreadable
from jaxdata.keys import Integers
from jaxdata.sources import holding
from jaxdata.sources.base import Source, open_example
from jaxdata.sources.columns import Sheet
from jaxdata.sources.external import as_source
from jaxdata.sources.reader import Reader, Reading
from jaxdata.sources.store import IMAGE, UNDECLARED, Decoding, Item, Reads
from jaxdata.sources.stores.frames import FrameStore
from jaxdata.sources.table import Part, Table
from jaxdata.sources.views import column_for, group_values
from jaxdata.system import checks
from jaxdata.system.texts import canonical

_DIGITS, _EXTENSION = re.compile("([0-9]+)"), re.compile(r"\.[A-Za-z]\w*$")


def clips(
    source: Any, groups: str | npt.ArrayLike, *, length: int | None = None, hop: int = 1
) -> Source:
    """Returns a source with a clip for each group of frames, or several of one length from each.

    A clip's image and declared fields have a time axis, and its label is its first frame's. Frames
    come in the order of the numbers in their names, or else as they are stored.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> frames = jd.ArraySource(np.arange(9, dtype=np.uint8).reshape(9, 1, 1, 1))
        >>> episodes = [0, 0, 0, 0, 0, 1, 1, 1, 1]
        >>> [clip["image"].shape for clip in jd.clips(frames, episodes)]
        [(5, 1, 1, 1), (4, 1, 1, 1)]
        >>> [clip["image"].ravel().tolist() for clip in jd.clips(frames, episodes, length=3, hop=2)]
        [[0, 1, 2], [2, 3, 4], [5, 6, 7]]

    Args:
        source: Any source of single frames.
        groups: A column, a field's key, or one value for each frame, such as its video's name.
        length: The frames in a clip. A group that has fewer gives no clip.
        hop: The frames from the start of one clip to that of the next.

    Raises:
        DataError: If names such as 3.9 and 3.11 could be times or counters, whose orders differ.
    """
    frames, hop = as_source(source), checks.integer("hop", hop)
    if frames.has_frames or frames.drawn_mixture or not len(frames):
        raise ValueError(f"clips needs single frames, and no mixture, which {frames} is not")
    if length is None and hop != 1:
        raise ValueError("hop goes with length=")
    values = group_values(frames, frames.column(groups) if isinstance(groups, str) else groups)
    members, counts = _grouped(values, frames.names)
    starts, whole = counts.cumsum() - counts, Source()
    if length is not None:
        clip_counts = np.maximum((counts - checks.integer("length", length)) // hop + 1, 0)
        if not clip_counts.any():
            raise ValueError(f"no group has {length} frames; the longest has {counts.max()}")
        if short := np.count_nonzero(clip_counts == 0):
            whole.left_out = [f"{short:,} groups of fewer than {length} frames"]
        before = np.repeat(starts - hop * (clip_counts.cumsum() - clip_counts), clip_counts)
        starts = before + hop * np.arange(len(before))
        counts = np.broadcast_to(np.int64(length), starts.shape)
    store, labels = Clips(frames, members, starts, counts), frames.all_labels()
    for name in ("classes", "fields", "path", "color", "exif", "loss", "format"):
        setattr(whole, name, getattr(frames, name))
    whole.labels = None if labels is None else labels[members[starts]]
    origin = frames.table.parts[0].reader.origin._replace(places=frames.places())
    decoding = Decoding(frames.color, frames.exif) if frames.has_images else None
    whole.table = Table([Part(Reader(store, origin, decoding, sheet=_FirstFrames(store)))])
    layout = b"".join(own.astype("<i8").tobytes() for own in (members, starts, counts))
    whole._digest = hashlib.sha256(frames.digest().encode() + layout).hexdigest()[:16]
    whole._description = f"clips({frames}, {len(starts)} examples)"
    return whole


def _grouped(values: Any, names: Sequence[str] | None) -> tuple[Integers, Integers]:
    """The frames, group after group as those first appear, and how many each group has."""
    _, firsts, which = np.unique(values, return_index=True, return_inverse=True)
    members = firsts[which].argsort(kind="stable")
    counts = np.bincount(which)[firsts.argsort()]
    for own in np.split(members, counts.cumsum()[:-1]) if names is not None else ():
        own[:] = own[_order_in_time([names[index] for index in own.tolist()])]  # type: ignore[index]
    return members, counts


def _order_in_time(names: list[str]) -> list[int]:
    """The order of a group's frames: by the numbers in their names, or as stored for mere ids."""
    parts = [_DIGITS.split(_EXTENSION.sub("", name)) for name in names]
    is_numbered = len({tuple(own[::2]) for own in parts}) == 1
    if not is_numbered and names != sorted(names, key=canonical):
        return list(range(len(names)))
    keys: list[list[Any]] = [
        [int(part) if n % 2 else part for n, part in enumerate(own)] for own in parts
    ]
    order = sorted(range(len(names)), key=keys.__getitem__)
    if not is_numbered or parts[0][1:][-3:-2] != ["."]:  # which stands between two numbers
        return order
    times = [[*key[:-2], float(f"0.{own[-2]}")] for key, own in zip(keys, parts, strict=True)]
    if (as_times := sorted(range(len(names)), key=times.__getitem__)) == order:
        return order
    if (are_times := _are_times(parts)) is None:
        one, other = next((a, b) for a, b in zip(order, as_times, strict=True) if a != b)
        raise DataError(
            f"{names[one]} comes before {names[other]} if the number after the point counts "
            "frames, and after it if that is a fraction. Rename the frames so that this number "
            "always has as many digits, as in 3.02 and 3.11, or in 3.11 and 3.20"
        )
    return as_times if are_times else order


def _are_times(parts: list[list[str]]) -> bool | None:
    """Whether names end in times such as 1.25 and 1.5, and not in counters such as 3.9 and 3.10.

    It is None if neither their zeros nor their spacing tells.
    """
    shortest = min(len(own[-2]) for own in parts)
    longer = [own[-2] for own in parts if len(own[-2]) > shortest]
    # Fractions that differ in length have lost their last zeros, and such counters their first.
    if any(digits.endswith("0") for digits in longer):
        return False
    if any(digits.startswith("0") for digits in longer):
        return True
    times = sorted(Decimal(f"{own[-4]}.{own[-2]}") for own in parts)
    counters = sorted((own[:-2], int(own[-2])) for own in parts)
    as_times = _are_even([b - a for a, b in itertools.pairwise(times)])
    as_counters = _are_even([b[1] - a[1] for a, b in itertools.pairwise(counters) if a[0] == b[0]])
    return None if as_times == as_counters else as_times


def _are_even(gaps: Sequence[Any]) -> bool:
    """Whether frames that lie so far apart come at one rate, though single ones may be missing."""
    return len(gaps) > 1 and bool(max(gaps) <= 2 * min(gaps))


class Clips(FrameStore):
    """Clips of another source's frames. Record r has `counts[r]` `members`, from `starts[r]`."""

    def __init__(self, frames: Source, members: Integers, starts: Integers, counts: Integers):
        self.frames, self._members, self._starts, self._counts = frames, members, starts, counts
        self.count, self.is_local, self.gives_bgr = len(starts), frames.is_local, frames.gives_bgr
        self.length = None if np.ptp(counts) else int(counts[0])

    def firsts(self, records: Any = slice(None)) -> Integers:
        """The index among the frames of each clip's first one."""
        return self._members[self._starts[records]]

    def locate(self, record: int) -> str:
        return f"the clip from {self.frames.locate(int(self.firsts(record)))}"

    def read(
        self, records: Integers, columns: Sequence[Any], as_block: bool = False
    ) -> list[Item | DataError]:
        return list(map(self._first_frame, self.firsts(records).tolist()))

    def _first_frame(self, index: int) -> Item | DataError:
        try:
            picture, values = open_example(self.frames, index)
        except DataError as error:
            return error.at(self.frames.locate(index))
        return {IMAGE: picture, UNDECLARED: {key: values[key] for key in self.frames.fields}}

    def reads(self, records: Integers, columns: Sequence[Any]) -> Reads:
        return self.frames.reads(self.firsts(records))

    def frames_at(self, records: Integers, numbers: Integers) -> Integers:
        """The indices among the frames of `numbers`, which has a row for each record."""
        return self._members[self._starts[records, None] + numbers].ravel()

    def frame_count(self, record: int) -> int:
        return int(self._counts[record])

    def read_frames(
        self, records: Integers, numbers: Integers, decoding: Decoding | None
    ) -> Reading:
        indices = self.frames_at(records, numbers)
        held = holding.hold(self.frames, indices)  # so that a store gets all requests at once
        for run in self.frames.read_run(indices):
            if isinstance(run, Unreadable):
                yield run._replace(error=run.error.at(self.frames.locate(int(indices[run.number]))))
            else:
                yield run._replace(undeclared=())
        del held


@dataclasses.dataclass
class _FirstFrames(Sheet):
    """The columns of clips, in which each clip has the value of its first frame."""

    clips: Clips

    @property
    def columns(self) -> Sequence[str]:
        return self.clips.frames.columns

    def has(self, column: Any) -> bool:
        return column in (*self.columns, *self.clips.frames.fields)

    def values(self, column: str, kind: Field | None = None) -> Sequence[Any]:
        return list(column_for(self.clips.frames, column, kind)[self.clips.firsts()])
