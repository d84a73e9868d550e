"""Joins several sources into one. Only the table is new, so each keeps its speed."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdata.fields import Array, Field
from jaxdata.fields.label import (
    Labels,
    are_numbered,
    count_classes,
    numbered_classes,
    repeated_classes,
)
from jaxdata.fields.renumbering import renumbered
from jaxdata.fields.spatial import Spatial, spatial_among
from jaxdata.fields.stored import PictureField
from jaxdata.samplers.blocks import even_edges
from jaxdata.samplers.mixture import Mixture
from jaxdata.sources.base import Source
from jaxdata.sources.external import as_source
from jaxdata.sources.frames import fields_of_clips
from jaxdata.sources.names import Names
from jaxdata.sources.table import Part, Table
from jaxdata.system import checks
from jaxdata.system.numeric import promoted

_KEY = "source"
_BLOCK = 64  # examples in a group, for a part without row groups that is joined to one with them

_Relabel = Callable[[Labels], Labels]


class _PartNumber(Array):
    """The `source` field that joining adds. Unlike a user's, a later join may replace it."""


def joined(parts: Sequence[Source], classes: list[str] | None = None) -> Source:
    """The parts as one source. Any `classes` come first among the merged ones, in their order."""
    if any(part.drawn_mixture for part in parts):
        raise ValueError("a mixture cannot be a part of another source; give one jd.mix all parts")
    if len({part.has_images for part in parts}) > 1:
        raise ValueError("some parts have images and others none; give all image_column=False")
    if len({part.has_frames for part in parts}) > 1:
        raise ValueError("some parts have frames and others none; make those clips with jd.clips")
    whole, firsts = Source(), np.cumsum([0, *map(len, parts)])
    whole.color, whole.exif = _color(parts), all(part.exif for part in parts)
    whole.loss = " and ".join(dict.fromkeys(filter(None, (p.loss for p in parts)))) or None
    whole.fields = {**_shared_fields(parts), _KEY: _PartNumber(_KEY).shaped((), np.int32)}
    whole.labels, whole.classes, changes = _merged_labels(parts, classes)
    if all(part.names is not None for part in parts):
        whole.names = Names(b"".join(part.names.memory.data for part in parts))  # type: ignore[union-attr]
    if any(part.row_group_edges is not None for part in parts):
        edges = [
            even_edges(len(p), _BLOCK) if p.row_group_edges is None else p.row_group_edges
            for p in parts
        ]
        whole.row_group_edges = np.unique(np.concatenate(list(map(np.add, edges, firsts))))

    def numbered(number: int, own: Part) -> Part:
        values = {**own.values, _KEY: np.full(own.size, number, np.int32)}
        relabelled = (*own.relabelled, changes[number]) if changes else own.relabelled
        return own._replace(values=values, relabelled=relabelled)

    tables = [part.table.changed(functools.partial(numbered, n)) for n, part in enumerate(parts)]
    whole.table, whole._description = Table.one_after_another(tables), f"concat({list(parts)})"
    return whole


def _merged_labels(
    parts: Sequence[Source], classes: list[str] | None
) -> tuple[Labels | None, list[str] | None, list[_Relabel]]:
    """The merged labels, the merged classes, and a function that renumbers each part's labels.

    If any part has vectors, all labels become vectors. Otherwise, if any has lists, all become
    lists.
    """
    labels = [part.all_labels() for part in parts]
    if not (known := [own for own in labels if own is not None]):
        return None, _classes_of_fields(parts), []
    if len(known) < len(parts):
        lacking = next(part for part, own in zip(parts, labels, strict=True) if own is None)
        raise ValueError(f"{lacking} has no labels, and others do; open those with labeled=False")
    pairs = zip(parts, known, strict=True)
    names = [part.classes or numbered_classes(count_classes(own)) for part, own in pairs]
    for part, own in zip(parts, names, strict=True):
        if repeated := repeated_classes(own):
            raise ValueError(
                f"classes are merged by name, and {part} has several named {repeated[0]!r}; "
                "give it classes= that differ"
            )
    if len(set(map(are_numbered, names))) > 1 and classes is None:
        raise ValueError(
            "some sources name their classes and others only number them, so they cannot be "
            "merged by name. Give the numbered ones classes=, with the others' names or new ones"
        )
    numbers = {
        name: n for n, name in enumerate(dict.fromkeys(itertools.chain(classes or (), *names)))
    }
    vectors = len(numbers) if any(own.dtype.kind == "f" for own in known) else None
    change = functools.partial(renumbered, vectors, max(own.shape[1:] for own in known))
    changes: list[_Relabel] = [
        functools.partial(change, np.array([numbers[name] for name in own], np.int32))
        for own in names
    ]
    merged = np.concatenate([change(own) for change, own in zip(changes, known, strict=True)])
    merged.flags.writeable = False
    return merged, list(numbers), changes


def _color(parts: Sequence[Source]) -> str | None:
    colors = {part.color for part in parts}
    if len(colors - {None}) > 1 or colors == {None, "bgr"}:
        raise ValueError(
            f"the parts have the colours {[p.color for p in parts]}; give all one color="
        )
    return colors.pop() if len(colors) == 1 else None


def _shared_fields(parts: Sequence[Source]) -> dict[str, Field]:
    for part in parts:
        if (own := part.fields.get(_KEY)) and not isinstance(own, _PartNumber):
            raise ValueError(
                f"{part} has a field {_KEY!r}, as the result will; leave it out of its "
                "fields=, or give it another key"
            )
    shared: dict[str, Field] = {}
    for key in dict.fromkeys(key for part in parts for key in part.fields if key != _KEY):
        kinds = [part.fields.get(key) for part in parts]
        if len({kind and _traits(kind) for kind in kinds}) > 1:
            raise ValueError(f"all parts need the same fields, but their {key!r} are {kinds}")
        if parts[0].has_frames and len({key in fields_of_clips(part) for part in parts}) > 1:
            raise ValueError(f"{key!r} has a value for each frame in only some of the parts")
        shared[key] = field = parts[0].fields[key]
        if isinstance(field, PictureField) and len({bool(part.exif) for part in parts}) > 1:
            raise ValueError(f"their {key!r} are turned by exif=, so all parts need the same")
        if len({getattr(kind, "relative", False) for kind in kinds}) > 1:
            raise ValueError(f"only some parts store their {key!r} as shares. Pack those first")
        if isinstance(field, Array):
            types = {part.fields[key].dtype for part in parts}
            is_stated = all(getattr(kind, "is_stated", False) for kind in kinds)
            shared[key] = field.shaped(field.shape, promoted(types), is_stated)
    return shared


def _traits(field: Field) -> tuple[Any, ...]:
    """What a field must have in common with its namesakes in the other parts."""
    moving = (
        (repr(field.changed(labels=None)), *field.companions) if isinstance(field, Spatial) else ()
    )
    return type(field), field.shape, moving


def _classes_of_fields(parts: Sequence[Source]) -> list[str] | None:
    """The classes of the parts' masks and boxes. They must agree, as those are not renumbered."""
    known = [part for part in parts if part.classes and spatial_among(part.fields)]
    for part in known:
        if part.classes != known[0].classes:
            raise ValueError(f"{part} has other classes for its masks or boxes than {known[0]}")
    return known[0].classes if known else None


def _parts_of(sources: Iterable[Any]) -> list[Source]:
    if isinstance(sources, Source | str | Mapping | set) or not isinstance(sources, Iterable):
        raise TypeError(f"sources must be a list of sources, not a {type(sources).__name__}")
    if not (parts := list(map(as_source, sources))):
        raise ValueError("the list of sources is empty")
    return parts


def concat(sources: Iterable[Any]) -> Source:
    """Returns a source with the examples of `sources`, one source after another.

    Classes are merged by name, and the first source's keep their numbers. All sources need the same
    fields and colours. The added field `source` has the number of each example's source, from 0.
    Nothing is copied, and each source is read as fast as it is alone.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> images = np.zeros((2, 8, 8, 3), np.uint8)
        >>> pets = jd.ArraySource(images, [0, 1], classes=["cat", "dog"])
        >>> farm = jd.ArraySource(images, [0, 1], classes=["cow", "dog"])
        >>> both = jd.concat([pets, farm])
        >>> both.classes, both.labels.tolist()
        (['cat', 'dog', 'cow'], [0, 1, 2, 1])
        >>> both.column("source").tolist()
        [0, 0, 1, 1]

    Args:
        sources: A list of sources, or of other libraries' datasets. None may be a mixture.
    """
    return joined(_parts_of(sources))


def mix(sources: Iterable[Any], weights: Iterable[float]) -> Source:
    """Returns `concat(sources)` as a mixture, from which a loader draws in the shares of `weights`.

    Each source runs through passes of its own, across epochs, so a small one repeats while a large
    one goes on. An epoch has as many rows as the sources have examples.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> large = jd.ArraySource(np.zeros((56, 8, 8, 3), np.uint8))
        >>> small = jd.ArraySource(np.ones((8, 8, 8, 3), np.uint8))
        >>> mixture = jd.mix([large, small], [3, 1])
        >>> batch = jd.Loader(mixture, batch_size=64, shuffle=True)[0]
        >>> np.bincount(batch["source"]).tolist()
        [48, 16]

    Args:
        sources: A list of sources, as for `concat`.
        weights: A number for each source. Only their ratios matter, and a source with 0 is never
            drawn.
    """
    parts = _parts_of(sources)
    if isinstance(weights, Mapping | set):
        raise TypeError(f"weights must be a list with one number for each source, not {weights}")
    values = [checks.number("each weight", weight) for weight in weights]
    if len(values) != len(parts) or not any(values):
        raise ValueError(f"{len(parts)} sources need as many weights, not all of them 0: {values}")
    if any(weight and not len(part) for weight, part in zip(values, parts, strict=True)):
        raise ValueError("a source without examples cannot have a share")
    source, firsts = joined(parts), itertools.accumulate(map(len, parts), initial=0)
    source._description = f"mix({parts})"
    members = itertools.starmap(range, itertools.pairwise(firsts))
    drawn = [
        (own, weight / sum(values)) for own, weight in zip(members, values, strict=True) if weight
    ]
    source.drawn_mixture = Mixture(*zip(*drawn, strict=True))
    return source
