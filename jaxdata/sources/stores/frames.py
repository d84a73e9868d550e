"""The interface of the stores whose examples have frames."""

from __future__ import annotations

import abc

from jaxdata.keys import Integers
from jaxdata.sources.reader import Reading
from jaxdata.sources.store import Decoding, Store


class FrameStore(Store):
    """A store whose records are clips or videos.

    Whatever reads one image of an example, such as `sizes()`, gets the first frame.

    Attributes:
        length: The number of frames in a record, if all are known to have as many.
    """

    has_frames = True
    length: int | None = None

    @abc.abstractmethod
    def frame_count(self, record: int) -> int: ...

    @abc.abstractmethod
    def read_frames(
        self, records: Integers, numbers: Integers, decoding: Decoding | None
    ) -> Reading:
        """Opens the frames in `numbers`, which has a row for each record.

        Places are those in `numbers.ravel()`. After one of a record's frames is unreadable, its
        others may not come.
        """
