"""Views of a source: its subsets, and the source with more fields. They read at its speed."""

from __future__ import annotations

import hashlib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxdata import keys
from jaxdata.errors import DataError
from jaxdata.fields import Field, declared
from jaxdata.fields.label import first_labels
from jaxdata.fields.spatial import spatial_among
from jaxdata.keys import Integers
from jaxdata.samplers.blocks import edges_among
from jaxdata.samplers.groups import share_of_groups
from jaxdata.samplers.strata import Strata
from jaxdata.sources import scanning
from jaxdata.sources.base import Source, require_images
from jaxdata.sources.evidence import settle_by_looks
from jaxdata.sources.external import as_source
from jaxdata.sources.stores.arrays import given_fields
from jaxdata.sources.table import Table
from jaxdata.system import checks
from jaxdata.system.numeric import Values, exact_array

_KEPT = (
    *("classes", "labels", "names", "fields", "path", "color", "exif", "loss", "former"),
    *("row_group_edges", "drawn_mixture"),
)
_KEPT_OF_COCO = ("results", "image_numbers", "coco_checksum")


def _view(parent: Source, table: Table) -> Source:
    view = Source()
    vars(view).update({name: getattr(parent, name) for name in _KEPT}, table=table)
    if hasattr(parent, "coco_checksum"):
        vars(view).update({name: getattr(parent, name) for name in _KEPT_OF_COCO})
    return view


def taken(parent: Source, indices: Integers) -> Source:
    """The subset at `indices`, which must be known to be in range."""
    view = _view(parent, parent.table.take(indices))
    view.indices = indices
    if hasattr(parent, "coco_checksum"):
        vars(view)["image_numbers"] = vars(parent)["image_numbers"][indices]
    view._description = f"Subset({view.path or 'in memory'}, {len(indices)} examples)"
    if parent.row_group_edges is not None:
        view.row_group_edges = edges_among(parent.row_group_edges, indices)
    if parent.drawn_mixture is not None:
        view.drawn_mixture = parent.drawn_mixture.within(indices)
    if parent.labels is not None:
        view.labels = parent.labels[indices]
    if parent.names is not None:
        view.names = parent.names.take(indices)
    else:  # without names, its position in the parent identifies an example
        positions = np.ascontiguousarray(indices, "<i8").tobytes()
        view._digest = hashlib.sha256(parent.digest().encode() + positions).hexdigest()[:16]
    return view


def with_fields(source: Any, /, **fields: Any) -> Source:
    """Returns `source` with more fields in each example and batch.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> images = jd.ArraySource(np.zeros((3, 8, 8), np.uint8))
        >>> source = jd.with_fields(images, weight=[0.5, 1.0, 2.0], text=["ant", "bee", "cat"])
        >>> float(source[2]["weight"]), source[2]["text"]
        (2.0, 'cat')

    Args:
        source: Any source. It stays as it is.
        **fields: For each new key: a value for every example, a `.npy` file of them, the name of
            one of the source's columns, or a kind from `jd.fields` around any of those.
    """
    parent, kinds = as_source(source), declared(fields)
    for key in kinds:
        if key in parent.fields or (key == "label" and parent.all_labels() is not None):
            raise ValueError(f"{parent} already has {key!r}; give the new field another key")
    if moving := list(spatial_among(kinds)):
        require_images(parent, repr(moving[0]))

    def named(name: str, kind: Field) -> Any:
        is_known = name in (*parent.columns, *parent.fields, "label")
        # `columns` may lack one that only a few examples have.
        may_exist = not name.lower().endswith(".npy") and parent.stores[0].may_have(name)
        if not (is_known or may_exist):
            return None
        return scanning.as_stored(column_for(parent, name, kind), kind)

    if not len(parent):
        raise ValueError(f"{parent} has no examples to take the new fields' shapes and types from")
    settled = given_fields(kinds, len(parent), named, parent.locate)
    view = _view(parent, parent.table.with_values({k: own for k, (_, own) in settled.items()}))
    view.fields = {**parent.fields, **{key: field for key, (field, _) in settled.items()}}
    view._digest, view._description = parent._digest, f"with_fields({parent}, {list(kinds)})"
    settle_by_looks(view, list(kinds))
    return view


def column_for(source: Source, name: str, kind: Field | None) -> Values:
    """`source.column(name)`, with a stored column read as a field of this `kind` would read it."""
    if name == "label":
        return source.column(name)
    return scanning.column(source.table, name, source.columns, None, kind)


def with_image_numbers(source: Source) -> Source:
    """A COCO source or a view of one, with the fields that `results` needs. Others stay as is."""
    if not hasattr(source, "coco_checksum"):
        return source
    file = np.broadcast_to(np.int32(source.coco_checksum), len(source))
    wanted = {"image_number": vars(source)["image_numbers"], "coco_checksum": file}
    return with_fields(source, **{k: v for k, v in wanted.items() if k not in source.fields})


def subset(source: Any, indices: npt.ArrayLike | range | slice) -> Source:
    """Returns a source of the examples at `indices`, in that order.

    Nothing is copied. The subset keeps all the classes, and a batch's `index` counts within it.

    Example:
        >>> import jaxdata as jd
        >>> photos = jd.load("photos/train")
        >>> cats = jd.subset(photos, photos.labels == photos.classes.index("cat"))
        >>> cats.indices.tolist(), cats.names[0]
        ([8, 9, 10, 11], 'cat/002.jpg')
        >>> len(jd.subset(photos, slice(0, None, 2)))
        6

    Args:
        source: Any source.
        indices: Positions, a slice, or one boolean for each example.
    """
    parent = as_source(source)
    count = len(parent)
    chosen = np.asarray(range(count)[indices] if isinstance(indices, slice) else indices)
    if chosen.dtype == np.bool_ and chosen.shape == (count,):
        chosen = np.flatnonzero(chosen)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise TypeError(f"indices must be a list of integers, not {chosen.dtype}{chosen.shape}")
    if len(outside := chosen[(chosen < -count) | (chosen >= count)]):
        raise ValueError(f"index {outside[0]} is out of range for {count} examples")
    return taken(parent, chosen.astype(np.int64) % max(count, 1))


def split(
    source: Any, size: float, *, seed: int = 0, groups: str | npt.ArrayLike | None = None
) -> tuple[Source, Source]:
    """Returns two subsets: the rest, and a held-out part that has each class in proportion.

    Example:
        >>> import jaxdata as jd
        >>> rest, held_out = jd.split(jd.load("photos/train"), 0.25)
        >>> len(rest), held_out.labels.tolist()
        (9, [0, 1, 2])

    Args:
        source: Any source. If it is a mixture, only the rest is still drawn in its shares.
        size: How many examples to hold out, as a count or a fraction.
        seed: Picks the examples.
        groups: A field's key, or one value for each example. Examples with the same value stay on
            one side, so the held-out part only comes as near to `size` as whole groups can.

    Returns:
        The rest and the held-out part, both in the source's order.
    """
    parent = as_source(source)
    count = len(parent)
    if isinstance(size, numbers.Integral):
        held = checks.integer("size", size)
    else:
        held = round(checks.number("size", size, 0, 1) * count)
    if not 0 < held < count:
        raise ValueError(f"holding out {size} of {count} examples would leave one part empty")
    labels = parent.all_labels()
    classes = np.zeros(count, np.int32) if labels is None else first_labels(labels)
    key = keys.named("split", checks.integer("seed", seed, 0))
    if groups is None:
        chosen = Strata.of(classes).share(held, key)
    else:
        chosen = share_of_groups(group_values(parent, groups), classes, held, key)
    held_out = taken(parent, np.flatnonzero(chosen))
    held_out.drawn_mixture = None  # evaluation sees each example once
    rest = taken(parent, np.flatnonzero(~chosen))
    if _drawn_parts(rest) < _drawn_parts(parent):
        raise ValueError(
            "that holds out a whole part of the mixture. Split each, and mix the rests"
        )
    return rest, held_out


def _drawn_parts(source: Source) -> int:
    return len(source.drawn_mixture.members) if source.drawn_mixture else 0


def group_values(source: Source, groups: str | npt.ArrayLike) -> Values:
    """Each example's group, from a field's key or from a list of values."""
    if isinstance(groups, Mapping | set):
        raise TypeError("groups must be a field's key, or a list with one value for each example")
    values: Any = groups
    if isinstance(groups, str):
        if groups not in source.fields:
            raise ValueError(f"groups={groups!r} is no field of the source; name it in its fields=")
        values = source.column(groups)
    values = exact_array(values if hasattr(values, "__array__") else list(values))
    if values.shape != (len(source),):
        raise ValueError(
            f"groups needs one value for each of {len(source)} examples: {values.shape}"
        )
    if values.dtype.kind in "fO" and (missing := (values != values) | np.equal(values, None)).any():  # type: ignore[call-overload]
        raise DataError("it has no group", source.locate(int(missing.argmax())))
    return values.astype(str) if values.dtype.hasobject else values
