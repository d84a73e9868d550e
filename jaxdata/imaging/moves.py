"""A move is a window or a warp. Masks, boxes and points follow either kind."""

from __future__ import annotations

from collections.abc import Sequence

from jaxdata.imaging.pixels import Extent, Pixels
from jaxdata.imaging.render import rendered_each
from jaxdata.imaging.warp import Warp
from jaxdata.imaging.window import Window

Move = Window | Warp


def moved(move: Move, images: Sequence[Pixels]) -> list[Pixels]:
    """What a move makes of each of its images."""
    return list(map(move.apply, images)) if isinstance(move, Warp) else rendered_each(move, images)


def size_after(move: Move) -> Extent:
    """The height and width of the result of a move of one image."""
    return move.size if isinstance(move, Warp) else tuple(move.size[0].tolist())
