"""Videos whose frames show their own numbers, and the frames that a plain decode gives."""

from fractions import Fraction

import av
import numpy as np
from helpers import drawn

BITS = 10


def numbered(number, size=(48, 80)):
    """A drifting picture, under a row of squares that spell the number."""
    image = np.roll(drawn(*size), number, axis=1)
    image[:8, : 8 * BITS] = ((number >> np.arange(BITS) & 1) * 255).repeat(8)[:, None]
    return image


def number_of(frames):
    return (np.asarray(frames)[..., 4, 4 : 8 * BITS : 8, 1] > 127) @ (1 << np.arange(BITS))


def write_video(path, count=60, codec="libx264", options=(), times=None, size=(48, 80), **more):
    """`times` are in hundredths of a second. `more` has the container's options."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rotation, tags = more.pop("rotation", None), more.pop("tags", {})
    with av.open(str(path), "w", options=more) as container:
        stream = container.add_stream(codec, 25, {"g": "12", **dict(options)})
        stream.height, stream.width = size
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 100)
        if rotation is not None:
            stream.set_display_rotation(*rotation)
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(numbered(number, size))
            if tags:
                matrix = {"dst_colorspace": "ITU709", "dst_color_range": tags["color_range"]}
                frame = frame.reformat(format="yuv420p", **matrix)
            if times is not None:
                frame.pts, frame.time_base = int(times[number]), Fraction(1, 100)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def in_sequence(path):
    with av.open(str(path)) as container:
        frames = [
            np.rot90(
                frame.to_ndarray(
                    format="rgb24", interpolation="BICUBIC", src_color_range=frame.color_range
                ),
                frame.rotation // 90,
            )
            for frame in container.decode(video=0)
        ]
    return np.array(frames)


def video_tree(root, count=10):
    for n in range(count):
        write_video(root / f"{('run', 'walk')[n % 2]}/{n}.{('mp4', 'mkv')[n % 3 == 0]}", 5 + 4 * n)
    return root
