"""Finds out whether a user's transform moves pixels and leaves masks, boxes or the like behind.

The transform runs with the same draws on two images that differ only in one small spot. If the
place where its results differ is not that spot, it has moved the pixels. That shows flips, turns
and shifts, also among changes of colour.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdata.batches.views import View
from jaxdata.fields.base import Example
from jaxdata.fields.spatial import SpatialFields
from jaxdata.fields.to_original import HOW_TO_UPDATE, TO_ORIGINAL
from jaxdata.keys import Draws
from jaxdata.ops.apply import Apply
from jaxdata.ops.base import HostOp, each_op
from jaxdata.ops.running import run_op
from jaxdata.system.numeric import Values, as_bytes

_GRID = 16  # the spot is one cell of a grid with this many on a side
_CELL = 1, 5  # its row and column: off the middle and the diagonals, which a flip leaves in place
_CLEAR_CHANGE = 0.25  # as a share of the results' range of levels
_MOST_SMEAR = 3  # pixels by which a motion blur may drag the picture, though no move is meant
_HOW_TO_MOVE = "move it too. If it is meant to stay, set it to a copy of itself"


def needs_probing(view: View) -> bool:
    """Whether fields follow the view's image, and a user's transform may move that."""
    return bool(view.moving) and any(map(_may_move, view.transforms))


class Probe:
    """Watches the transforms of one view while trial rows are built."""

    def __init__(self) -> None:
        self._updated: set[str] = set()  # the fields that some transform has set
        self._left: dict[str, str] = {}  # by field, a transform that moved the image without it

    def run_op(self, op: Any, example: Example, draws: Draws, fields: SpatialFields) -> Example:
        """Runs one step as the loader would, and notes what its transforms do."""
        if all(isinstance(one, HostOp) for one in each_op([op])):
            return run_op(op, example, draws, fields)
        given, before = dict(example), copy.deepcopy(example)
        result = run_op(op, example, draws, fields)
        for key in fields:
            # A symmetric mask or box keeps its values in a flip, so a new array counts as set.
            is_new = key != TO_ORIGINAL and result[key] is not given[key]
            if is_new or as_bytes(result[key]) != as_bytes(before[key]):
                self._updated.add(key)

        def transform(image: Values) -> Values:
            return np.array(run_op(op, before | {"image": image}, draws, fields)["image"])

        left = [key for key in fields if key not in self._updated and not _is_blank(before[key])]
        movers = list(filter(_may_move, each_op([op])))
        if left and movers and _moves_spot(transform, before["image"]):
            names = (str(one) if isinstance(one, Apply) else type(one).__name__ for one in movers)
            self._left |= dict.fromkeys(left, " or ".join(names))
        return result

    def refuse_left_behind(self) -> None:
        """Raises if a transform has moved the image, and none has set a field that follows it."""
        for key, transform in self._left.items():
            if key not in self._updated:
                advice = HOW_TO_UPDATE if key == TO_ORIGINAL else _HOW_TO_MOVE
                raise ValueError(
                    f"{transform} moves the image's pixels, and leaves {key!r} as it was. Use "
                    f"jaxdata's ops for that, or {advice}"
                )


def _is_blank(value: Values) -> bool:
    return bool((value == value.flat[0]).all())


def _may_move(op: Any) -> bool:
    return op.writes == "image" if isinstance(op, Apply) else not isinstance(op, HostOp)


def _moves_spot(transform: Callable[[Values], Values], image: Values) -> bool:
    spot = _spot(image, margin=0)
    if (change := _change_from(spot, transform, image)) is None:
        return False
    if not (change[_spot(image, margin=1)] > _CLEAR_CHANGE).any():
        return True
    if not (shifts := _shifted_edges(change, spot)):
        return False
    # A coarse grid also moves edges, but to its own lines, and so not alike for a spot nearby.
    nearby = tuple(slice(own.start + 1, own.stop + 1) for own in spot)
    change = _change_from(nearby, transform, image)
    return change is not None and bool(shifts & _shifted_edges(change, nearby))


def _change_from(
    spot: tuple[slice, ...], transform: Callable[[Values], Values], image: Values
) -> Values | None:
    """How much each pixel of the result depends on the spot, or None if that is not clear."""
    dark, light = image.copy(), image.copy()
    dark[spot], light[spot] = image.min(), image.max()
    try:
        results = np.array([transform(one.copy()) for one in (dark, light, dark)], np.float64)
    except Exception:  # a transform need not accept an image that is not in the data
        return None
    if not np.isfinite(results).all() or not np.array_equal(results[0], results[2]):
        return None  # a transform with random numbers of its own differs anywhere
    change: Values = np.abs(results[0] - results[1]).max(axis=2) / (np.ptp(results) or 1)
    return change if 2 * (change > _CLEAR_CHANGE).sum() >= dark[spot][..., 0].size else None


def _shifted_edges(change: Values, spot: tuple[slice, ...]) -> set[tuple[int, int, int]]:
    """The axis, side and distance of the spot's edges that have moved as their opposites have.

    A blur leaves the edges where the change is at half its height, and erasing moves them inwards.
    """
    shares, sides = change / change.max(), [own.stop - own.start for own in spot]
    if min(sides) < 2 or not 0.7 < (shares >= 0.5).sum() / np.prod(sides) < 1.4:
        return set()  # its shape is lost, as under an edge filter
    edges, is_sharp = set(), not ((shares > 0.25) & (shares < 0.75)).any()
    for axis, (places, own) in enumerate(zip(np.nonzero(shares >= 0.5), spot, strict=True)):
        first, last = places.min() - own.start, places.max() + 1 - own.stop
        if first * last > 0 and min(abs(first), abs(last)) > (0 if is_sharp else _MOST_SMEAR):
            edges |= {(axis, 0, first), (axis, 1, last)}
    return edges


def _spot(image: Values, margin: int) -> tuple[slice, ...]:
    """The rows and columns of the spot, with `margin` cells around it."""
    slices = []
    for cell, side in zip(_CELL, image.shape[:2], strict=True):
        start, step = cell * side // _GRID, max(side // _GRID, 1)
        slices.append(slice(max(start - margin * step, 0), start + (1 + margin) * step))
    return tuple(slices)
