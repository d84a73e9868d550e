"""Gives a batch its time axis. Until then, each frame is a row with its clip's key and label."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdata import keys
from jaxdata.batches.stacking import Batch, leaves, nested
from jaxdata.errors import DataError
from jaxdata.keys import Integers, Keys
from jaxdata.ops.apply import Apply
from jaxdata.ops.base import each_op
from jaxdata.ops.frames import FRAME_INDEX, CenterFrames, FramesOp
from jaxdata.sources import frames
from jaxdata.sources.base import Source
from jaxdata.sources.clips import Clips
from jaxdata.sources.store import Reads


@dataclasses.dataclass
class TimeAxis:
    """The op that chooses a clip's frames, and how their rows fold into clips."""

    op: FramesOp
    of_clips: set[str]  # the keys that have one value for a whole clip

    @classmethod
    def of(cls, source: Source, ops: Sequence[Any]) -> TimeAxis | None:
        """The time axis for the `ops` of all views, or None if the source has no frames."""
        stated = list(dict.fromkeys(op for op in ops if isinstance(op, FramesOp)))
        if not source.has_frames:
            if stated:
                raise ValueError(f"{stated[0]} needs jd.clips or a VideoSource, not {source}")
            return None
        if len(stated) > 1:
            raise ValueError(
                f"all views show the same frames, so they cannot have both {stated[0]} and "
                f"{stated[1]}. Take the denser frames, and slice the batch"
            )
        if not (stated or (length := frames.common_length(source))):
            raise ValueError(
                "clips may differ in their number of frames, so start the ops with RandomFrames, "
                "CenterFrames or UniformFrames"
            )
        of_clips = {"label", "index", "name", *frames.fields_of_clips(source)}
        for op in (op for op in each_op(ops) if isinstance(op, Apply)):
            (of_clips.add if op.input in of_clips else of_clips.discard)(op.writes)
        return cls(stated[0] if stated else CenterFrames(length or 1), of_clips)

    def choose(
        self, source: Source, indices: Integers, row_keys: Keys
    ) -> tuple[Integers, dict[int, DataError]]:
        """Each example's frame numbers, and the errors of unreadable examples by their places."""
        lengths, errors = np.ones(len(indices), np.int64), {}
        for place, index in enumerate(indices.tolist()):
            try:
                lengths[place] = frames.frame_count(source, index)
            except DataError as error:
                errors[place] = error
        draws = keys.uniform(row_keys ^ keys.named("frames"), self.op.draws)
        return self.op.choose(lengths, draws), errors

    def reads(self, source: Source, indices: Integers, row_keys: Keys) -> Reads:
        """Where the chosen frames of `jd.clips` are read from. It opens no video."""
        reads: Reads = []
        for reader, places, records in source.table.by_reader(indices):
            if isinstance(clips := reader.store, Clips):
                numbers, _ = self.choose(source, indices[places], row_keys[places])
                reads += clips.frames.reads(clips.frames_at(records, numbers))
        return reads

    def folded(self, batch: Batch, with_copies: set[str]) -> Batch:
        """The batch with a row for each clip, from one with a row for each frame.

        For the keys in `with_copies`, the axis that `Views` adds comes before the time axis.
        """
        arrays = {}
        for path, array in leaves((), batch):
            array = array.reshape(len(array) // self.op.count, self.op.count, *array.shape[1:])
            if path[0] in with_copies:
                array = array.swapaxes(1, 2)
            elif path[0] in self.of_clips - {FRAME_INDEX}:
                array = array[:, 0]
            arrays[path] = np.ascontiguousarray(array)
        return nested(arrays)
