"""Decodes chosen frames of a video. Frame k is the k-th that a decode from its start gives.

A `Timeline` has each frame's timestamp, so that a decode may start from a keyframe instead.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from jaxdata.errors import DataError
from jaxdata.imaging.orientation import upright
from jaxdata.imaging.picture import Patch
from jaxdata.imaging.pixels import Pixels, to_color
from jaxdata.imaging.video.containers import Bounded, check_whole
from jaxdata.keys import Integers

MAX_FRAMES, MAX_PIXELS = 2_000_000, 8192 * 4352

# No playlist is among these formats, and no protocol is allowed, so FFmpeg opens nothing itself.
_OPENING = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "none"}
_LIMIT = {"max_pixels": str(MAX_PIXELS)}
# PyAV 18, the last for Python 3.11, refuses a title that is not UTF-8 unless it is told otherwise.
_ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
)
_ONE_FRAME_A_PACKET = ("h264", "hevc", "vp9", "av1", "mjpeg", "prores", "ffv1")
_MOST_UNEVEN = 8  # times by which the shortest frame may be shorter than most
# The EXIF orientation for the signs of a display matrix's upper left corner.
_ORIENTATIONS = {
    **{(-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4, (0, 1, 1, 0): 5},
    **{(0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8},
}


class Timeline(NamedTuple):
    """What is needed to find any frame of a video without decoding from its start."""

    frames: Integers  # their timestamps, in the order in which they are shown
    keys: Integers  # those of the keyframes. There are none if timestamps cannot tell the frames
    orientation: Integers  # one value, as in EXIF. Only the first frame may say it


@contextlib.contextmanager
def _as_data_error() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        cause = f"it is damaged, or no MP4, MOV, MKV, WebM or AVI video ({error.strerror})"
        raise DataError(f"{cause}. If it plays, encode it again") from None


@contextlib.contextmanager
def _opened(file: IO[bytes], **options: str) -> Iterator[tuple[Any, Any]]:
    """A file's container and its first video stream."""
    with (
        _as_data_error(),
        av.open(
            Bounded(file),
            "r",
            options=_LIMIT,
            container_options=_OPENING | options,
            **_ANY_METADATA,
        ) as container,
    ):
        is_cover = av.stream.Disposition.attached_pic
        stream = next((s for s in container.streams.video if is_cover not in s.disposition), None)
        if stream is None or (decoder := stream.codec_context) is None:
            raise DataError("it has no video that can be decoded")
        if decoder.width * decoder.height > MAX_PIXELS:
            raise DataError(f"its frames have more than the limit of {MAX_PIXELS:,} pixels")
        # With threads, an error would belong to no certain frame.
        decoder.thread_count, decoder.options = 1, {"err_detect": "explode+crccheck", **_LIMIT}
        yield container, stream


def _decoded(stream: Any, packet: Any) -> Iterator[Any]:
    """The frames that a packet completes. None asks for those that the decoder still holds."""
    for frame in stream.codec_context.decode(packet):
        if frame.is_corrupt or (packet is not None and packet.is_corrupt):
            raise DataError("the video is damaged")
        yield frame


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    return (packet for packet in container.demux(stream) if packet.size)


def _from_the_start(file: IO[bytes]) -> Iterator[Any]:
    with _opened(file) as (container, stream):
        for packet in itertools.chain(_packets(container, stream), [None]):
            yield from _decoded(stream, packet)


def scan(file: IO[bytes]) -> Timeline:
    """A video's timeline. It is decoded whole only if its packets might not tell its frames."""
    check_whole(file)
    with _opened(file) as (container, stream):
        some = itertools.islice(_packets(container, stream), MAX_FRAMES + 1)
        rows = ((p.pts or 0, p.is_keyframe, p.is_discard) for p in some)
        times, is_key, is_cut = np.fromiter(rows, (np.int64, 3)).T
        is_plain = stream.codec_context.codec.canonical_name in _ONE_FRAME_A_PACKET
        is_avi = container.format.name == "avi"  # whose timestamps only count the packets
        # A palette comes with the first packet alone.
        has_palette = stream.codec_context.pix_fmt == "pal8"
        has_times = not (is_avi and stream.codec_context.has_b_frames)
    if len(times) > MAX_FRAMES:
        raise DataError(f"it has more than the limit of {MAX_FRAMES:,} frames")
    shown, keys = np.sort(times[is_cut == 0]), times[is_key == 1]
    can_seek = has_times and not has_palette and len(shown) > 0
    can_seek = can_seek and _are_in_order(times, is_key) and shown[0] >= keys[0]
    with contextlib.closing(_from_the_start(file)) as every:  # type: ignore[type-var]
        if (first := next(every, None)) is None:
            raise DataError("the video has no frames")
        # Joining or cutting streams can leave timestamps pressed together, and out of order.
        gaps = np.diff(shown)
        is_even = not len(gaps) or gaps.min() * _MOST_UNEVEN >= np.median(gaps)
        if not (can_seek and is_plain and is_even and not is_avi):
            found = np.fromiter((f.pts or 0 for f in itertools.chain([first], every)), np.int64)
            can_seek, shown = can_seek and np.array_equal(found, shown), found
    return Timeline(shown, keys if can_seek else keys[:0], np.array([_orientation(first)]))


def _are_in_order(times: Integers, is_key: Integers) -> bool:
    """Whether the packets from each keyframe on are all shown after those before it."""
    if not is_key[0] or len(np.unique(times)) < len(times):
        return False
    starts = np.flatnonzero(is_key)
    earliest, latest = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
    return bool((latest[:-1] < earliest[1:]).all())


def _orientation(frame: Any) -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    corner = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].astype(float)
    signs = np.rint(corner / max(np.abs(corner).max(), 1)).astype(int)
    return _ORIENTATIONS.get(tuple(signs.tolist()), 1)


def frames(
    file: IO[bytes], timeline: Timeline, numbers: Integers, color: str, exif: bool
) -> Iterator[Pixels]:
    """The frames of these `numbers`, which are sorted and distinct."""
    orientation, done = int(timeline.orientation[0]) if exif else 1, 0
    as_pixels = functools.partial(_pixels, VideoReformatter(), color, orientation)
    # Not every keyframe can start a decode. The one before it is tried next, and then the start.
    for back in range(2 if len(timeline.keys) else 0):
        with contextlib.suppress(DataError):
            times = timeline.frames[numbers[done:]].tolist()
            for frame in _from_keyframes(file, timeline.keys, times, back) if times else ():
                yield as_pixels(frame)
                done += 1
    with contextlib.closing(_from_the_start(file)) as every:  # type: ignore[type-var]
        counted = enumerate(every)
        for number in numbers[done:].tolist():
            found = next((frame for own, frame in counted if own == number), None)
            if found is None or (found.pts or 0) != timeline.frames[number]:
                raise DataError(f"the video is damaged at or before frame {number}")
            yield as_pixels(found)


def _from_keyframes(file: IO[bytes], keys: Integers, times: list[int], back: int) -> Iterator[Any]:
    """The frames at those times, up to the first that does not come."""

    def key_before(time: int) -> int:
        return max(int(keys.searchsorted(time, "right")) - 1 - back, 0)

    # With no codec allowed, opening does not decode a frame just to learn its format.
    with _opened(file, codec_whitelist="none") as (container, stream):
        for key, own in itertools.groupby(times, key_before):
            wanted = list(own)
            found = _among(stream, _from_keyframe(container, stream, keys, key), wanted)
            for time in wanted:
                if (frame := next(found, None)) is None or frame.pts != time:
                    return
                yield frame


def _from_keyframe(container: Any, stream: Any, keys: Integers, key: int) -> Iterator[Any]:
    """The packets from a keyframe on. A seek that lands too late, as on HEVC, is aimed earlier."""
    for aim in keys[max(key - 2, 0) : key + 1][::-1].tolist():
        container.seek(aim, stream=stream)
        packets = _packets(container, stream)
        first = next((p for p in packets if p.is_keyframe and p.pts >= keys[key]), None)
        if first is not None and first.pts == keys[key]:
            # Frames that are shown before it may refer to what has been skipped.
            return itertools.chain([first], (p for p in packets if p.pts > first.pts))
    return iter(())


def _among(stream: Any, packets: Iterable[Any], times: list[int]) -> Iterator[Any]:
    """The frames at those `times`, decoded from no more of the packets than they need."""
    decoder, wanted, unsent = stream.codec_context, set(times), set(times)
    # In H.264 alone, a frame's header says for certain that no other frame refers to it.
    unwanted = "NONREF" if decoder.codec.canonical_name == "h264" else "DEFAULT"
    for packet in packets:
        decoder.skip_frame = "DEFAULT" if packet.pts in wanted else unwanted
        yield from (frame for frame in _decoded(stream, packet) if frame.pts in wanted)
        unsent.discard(packet.pts)
        if not unsent:
            break
    yield from (frame for frame in _decoded(stream, None) if frame.pts in wanted)


def _pixels(converter: VideoReformatter, color: str, orientation: int, frame: Any) -> Pixels:
    """A frame's upright pixels, converted by the colour matrix and range in its own tags."""
    try:
        rgb = converter.reformat(
            frame, None, None, "rgb24", None, None, "BICUBIC", frame.color_range, threads=1
        )
    except (av.FFmpegError, OSError):
        raise DataError("its colours cannot be converted; encode it again in BT.709") from None
    pixels = to_color(np.ascontiguousarray(rgb.to_ndarray()), color)
    return upright(Patch(pixels), pixels.shape[:2], orientation).pixels
