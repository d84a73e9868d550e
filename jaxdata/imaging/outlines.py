"""Boxes as convex outlines, which stay exact when rotated. Their shape is (n, corners, 2): x, y."""

from __future__ import annotations

import numpy as np

from jaxdata.keys import Flags
from jaxdata.system.numeric import Values

_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])  # among x0, y0, x1 and y1

_Points = list[list[float]]


def corners(boxes: Values) -> Values:
    return boxes[..., _CORNERS]


def bounds(outlines: Values) -> Values:
    """The smallest box around each outline, as x0, y0, x1 and y1."""
    return np.concatenate([outlines.min(axis=-2), outlines.max(axis=-2)], -1, dtype=np.float32)


def is_filled(boxes: Values) -> Flags:
    """Whether each box has an area."""
    filled: Flags = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    return filled


def moved(
    boxes: Values, turned: Values | None, matrix: Values, shown: Values
) -> tuple[Values, bool]:
    """The outlines of boxes after `matrix`, clipped to `shown`, and whether they may be tilted.

    `turned` holds the boxes' outlines if an earlier move has tilted them, and is then used instead.
    """
    outlines = (corners(boxes) if turned is None else turned) @ matrix[:2, :2].T + matrix[:2, 2]
    if not len(boxes) or (turned is None and np.count_nonzero(matrix[:2, :2]) == 2):
        return np.minimum(np.maximum(outlines, shown[:2]), shown[2:]), False
    clipped = [_clipped(outline, shown.tolist()) or [[0.0, 0.0]] for outline in outlines.tolist()]
    most = max(map(len, clipped))
    return np.array([points + points[-1:] * (most - len(points)) for points in clipped]), True


def _clipped(points: _Points, box: list[float]) -> _Points:
    """Clips a polygon to a box, one side after another, by Sutherland and Hodgman's method."""
    for side, limit in enumerate(box):
        axis, sign = side % 2, 1 if side < 2 else -1
        kept = []
        for before, point in zip(points[-1:] + points, points, strict=False):
            was, now = sign * (before[axis] - limit), sign * (point[axis] - limit)
            if was * now < 0:
                crossing = [
                    a + (b - a) * was / (was - now) for a, b in zip(before, point, strict=True)
                ]
                crossing[axis] = limit
                kept.append(crossing)
            if now >= 0:
                kept.append(point)
        points = kept
    return points
