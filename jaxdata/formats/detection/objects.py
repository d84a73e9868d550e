"""What the detection formats share: turning a list of objects into their images' fields."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Array, Boxes, Field, Points
from jaxdata.formats.archives import store_of
from jaxdata.keys import Integers
from jaxdata.sources.columns import Lazy, Settled
from jaxdata.sources.opening import Inventory, Options
from jaxdata.sources.stores.files import Files
from jaxdata.system import checks
from jaxdata.system.numeric import Values
from jaxdata.system.places import Place

LACKING = ("label_column", "first_label", "image_column")  # the options that mean nothing here


@dataclasses.dataclass
class Objects:
    """The annotated objects of a split, in their files' order.

    Attributes:
        owners: The number of each object's image.
        boxes: Each object's four numbers, as they are stored.
        labels: Each object's class.
        more: Other fields that have a row for each object, with those rows.
        faults: The images whose annotations cannot be used, and why.
    """

    owners: list[int] = dataclasses.field(default_factory=list)
    boxes: list[Sequence[float]] = dataclasses.field(default_factory=list)
    labels: list[int] = dataclasses.field(default_factory=list)
    more: dict[str, tuple[Field, list[Any]]] = dataclasses.field(default_factory=dict)
    faults: dict[int, str] = dataclasses.field(default_factory=dict)

    def add(self, owner: int, box: Sequence[float], label: int) -> None:
        self.owners.append(owner)
        self.boxes.append(box)
        self.labels.append(label)


class _RowsByImage:
    """Each image's rows, without padding."""

    def __init__(self, rows: Any, counts: Integers) -> None:
        self._rows, self._starts = rows, np.append(0, counts.cumsum())

    def __getitem__(self, index: int) -> Any:
        return self._rows[self._starts[index] : self._starts[index + 1]]


def box_kind(max_boxes: int, box_format: str, relative: bool) -> Boxes:
    return Boxes("bbox", checks.integer("max_boxes", max_boxes), box_format, relative=relative)


def points_kind(count: int, flip_pairs: Sequence[Sequence[int]]) -> Points:
    return Points("keypoints", flip_pairs=flip_pairs).changed(shape=(count, 3))


def with_boxes(
    files: Files,
    objects: Objects,
    boxes: Boxes,
    classes: list[str] | None,
    places: list[Place],
    sizes: Integers | None = None,
) -> Inventory:
    """The inventory of images with their objects. `sizes` are their stated sizes, or 0."""
    owners, most = np.array(objects.owners, np.int64), boxes.max_count
    order, counts = owners.argsort(kind="stable"), np.bincount(owners, minlength=files.count)
    if counts.max() > most:
        raise DataError(
            f"it has {counts.max()} boxes, and {(counts > most).sum():,} images have more "
            f"than max_boxes={most}. Pass max_boxes={counts.max()}",
            files.locate(int(counts.argmax())),
        )
    stored, faults = np.array(objects.boxes, np.float64).reshape(-1, 4), dict(objects.faults)
    is_box = boxes.are_boxes(stored)
    for number in np.flatnonzero(~is_box).tolist():
        cause = f"{stored[number].tolist()} is no box in box_format={boxes.format!r}"
        faults.setdefault(objects.owners[number], cause)
    _refuse_if_most_fail(faults, files, boxes)
    stored[~is_box] = 0
    held: Settled = {}
    for key, (kind, rows) in objects.more.items():
        if isinstance(kind, Points):
            kind = kind.changed(length=most, shape=(most, *kind.shape))
            held[key] = kind, Lazy(kind.convert, _RowsByImage(np.array(rows, "f4")[order], counts))
        else:
            convert = functools.partial(_from_json_rows, kind)
            held[key] = kind, Lazy(convert, _RowsByImage([rows[n] for n in order], counts))
    fills = {"box_labels": -1, **dict.fromkeys(held, 0)}
    boxes = boxes.changed(labels=list(fills), fills=fills)
    labels = Array("category_id", length=most, fill=-1).shaped((most,), np.int32)
    numbers: Values = np.array(objects.labels, np.int32)[order]
    held["boxes"] = boxes, Lazy(boxes.convert, _RowsByImage(stored[order], counts))
    held["box_labels"] = labels, Lazy(labels.convert, _RowsByImage(numbers, counts))
    (store := store_of(files)).stated_sizes = sizes
    return Inventory(
        store, places, files.names, None, classes, held, faults=faults, format_option="box_format"
    )


def _from_json_rows(kind: Field, rows: list[bytes]) -> Any:
    return kind.convert(b"[%s]" % b",".join(rows))


def _refuse_if_most_fail(faults: dict[int, str], files: Files, boxes: Boxes) -> None:
    if files.count > 1 and len(faults) > files.count / 2:
        first = min(faults)
        advice = f"If the boxes are not stored as {boxes.format!r}, pass box_format="
        raise DataError(f"{faults[first]}, and most images are so. {advice}", files.locate(first))


def numbered(names: Sequence[str], classes: list[str], place: object) -> dict[str, int]:
    """Each class's number. It refuses `names` that are not among the `classes`."""
    numbers = {name: number for number, name in enumerate(classes)}
    if extra := sorted(set(names) - numbers.keys()):
        cause = f"it has objects of the classes {extra[:5]}, which are not among {classes[:5]}"
        raise DataError(f"{cause}. Give every split classes= with all of the names", place)
    return numbers


def own_fields(options: Options, known: Sequence[str]) -> list[str]:
    """The wanted fields that the format makes itself, which it removes from `options`."""
    wanted = [key for key, kind in options.kinds.items() if key in known and kind.column == key]
    options.kinds = {key: kind for key, kind in options.kinds.items() if key not in wanted}
    return wanted
