"""Checks a loader's transforms, keys their draws, and groups geometry into windows."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxdata import keys
from jaxdata.batches import unmoved
from jaxdata.batches.time_axis import TimeAxis
from jaxdata.batches.views import Geometry, Step, View, painted_keys
from jaxdata.fields import Image
from jaxdata.fields.declaration import refuse_loose_labels
from jaxdata.fields.spatial import independent_among, moving_keys, spatial_among
from jaxdata.imaging.pixels import COLORS
from jaxdata.ops.base import (
    ANYWHERE,
    ON_HOST,
    ColorOp,
    GeometryOp,
    Inputs,
    Op,
    check_honoured,
    check_is_op,
    each_op,
    for_bgr,
    stage_of,
)
from jaxdata.ops.frames import FRAME_INDEX, FramesOp, Of
from jaxdata.ops.patches import POSITIONS, Patchify
from jaxdata.ops.views import Views
from jaxdata.sources.base import Source, require_images

Transforms = Sequence[Any] | Mapping[str, Sequence[Any]]


def compile_views(transforms: Transforms, source: Source, geometry: bool = False) -> list[View]:
    """The views that a loader's `transforms` describe. It raises for ops that cannot work."""
    named = transforms if isinstance(transforms, Mapping) else {"image": transforms}
    apart = independent_among(source.fields)
    taken = ("label", "index", "mask", *(key for key in source.fields if key not in apart))
    if not named or not all(isinstance(name, str) and name not in taken for name in named):
        raise ValueError(f"views need names other than {taken}, not {list(named)}")
    views = [_compile(name, ops, source, geometry) for name, ops in named.items()]
    used = {view.origin for view in views}
    views += [_compile(key, [Of(key)], source, geometry) for key in apart if key not in used]
    if None not in used and (left := list(spatial_among(source.fields))):
        raise ValueError(f"{left} follow the main image, so one view must be made from that")
    if geometry and not apart:
        require_images(source, "geometry=True")
    time = TimeAxis.of(source, [op for view in views for op in view.ops])
    for view in views:
        view.time, fields = time, view.fields
        channels = view.byte_channels if view.is_one_window else None
        copies = view.copies if view.stacking else None
        for place, op in enumerate(view.ops):
            check_honoured(op, view.moving if stage_of(op) <= ON_HOST else fields)
            if isinstance(op, Op):
                op.check_inputs(Inputs(view.ops[:place], len(views), channels, fields, copies))
    _check_keys(views, source)
    if not source.has_images:
        _refuse_image_ops(views, source)
    refuse_loose_labels(source.fields, source.labels is not None and source.labels.ndim > 1)
    unmoved.refuse_inferred(source, (op for view in views for op in view.ops if not view.origin))
    return views


def _compile(name: str, transforms: Iterable[Any], source: Source, geometry: bool) -> View:
    """One view, with its ops sorted into windows, later host steps and device steps."""
    if not isinstance(transforms, Iterable) or isinstance(transforms, str | set):
        raise TypeError(f"transforms must be a list of ops, not {transforms!r}")
    view = _empty_view(name, list(transforms), source, geometry)
    _check_kinds_and_order(view)
    ranks: collections.Counter[str] = collections.Counter()
    last: Geometry | Step = view.first
    is_bgr = any(isinstance(op, ColorOp) for op in each_op(view.ops)) and (
        view.color == "bgr" if view.origin else source.gives_bgr
    )
    for place, op in enumerate(view.ops):
        # Draws are keyed by name and rank, so that adding an op changes no other op's.
        kind = type(op).__name__
        step = Step(
            for_bgr(op) if is_bgr else op,
            keys.named("op", name, kind, ranks[kind]),
            unmoved.before_geometry(view.ops[place:]),
        )
        ranks[kind] += 1
        if isinstance(op, Of | FramesOp):
            continue
        if isinstance(op, Views):
            view.stacking = op
        elif isinstance(op, Patchify):
            view.patching = op
            _check_after_patches(view, view.ops[place + 1 :])
        elif stage_of(op) > ON_HOST:
            view.on_device.append(step)
        elif not view.has_place(op):
            view.later.append(step)
        elif isinstance(op, GeometryOp) and isinstance(last, Geometry) and last.accepts(op):
            last.steps.append(step)
        else:
            last = Geometry([step]) if isinstance(op, GeometryOp) else step
            view.later.append(last)
    if view.patching:  # patches are cut last, so that every transform gets a whole image
        view.later.append(Step(view.patching, keys.named("op", name)))
    return view


def _empty_view(name: str, ops: list[Any], source: Source, geometry: bool) -> View:
    """A view without steps, of the main image or of the field that an `Of` names."""
    origin = next((op.key for op in ops if isinstance(op, Of)), None)
    if origin is None:
        return View(
            name,
            ops,
            fields=spatial_among(source.fields),
            has_image=source.has_images,
            has_geometry=geometry and source.has_images,
            color=source.color,
            byte_channels=source.byte_channels,
        )
    if not isinstance(field := (apart := independent_among(source.fields)).get(origin), Image):
        raise ValueError(
            f"Of({origin!r}) needs a fields.Image(..., follows=False). The source has {[*apart]}"
        )
    return View(
        name,
        ops,
        fields={},
        has_image=True,
        has_geometry=geometry,
        color=field.color,
        byte_channels=COLORS.get(field.color),
        origin=origin,
    )


def _check_after_patches(view: View, ops: Sequence[Any]) -> None:
    for op in each_op(ops):
        if isinstance(op, Op) and op.touches([POSITIONS]):
            raise ValueError(f"{op} cannot have {POSITIONS!r} yet. Work that out from the batch")
        if op.needs_grid if stage_of(op) > ON_HOST else view.has_place(op):
            advice = "Leave it out" if stage_of(op) > ON_HOST else "Put it earlier"
            raise ValueError(f"{op} cannot follow {view.patching}, as it needs an image. {advice}")


def _check_kinds_and_order(view: View) -> None:
    def stage(op: Any) -> int:
        return max(stage_of(op), ON_HOST if view.has_place(op) else ANYWHERE)

    for op in view.ops:
        check_is_op(op)
    stages = [stage(op) for op in view.ops if stage(op) != ANYWHERE]
    if stages != sorted(stages):
        raise ValueError(
            "these ops cannot run in this order: host ops come first, then device ops, then "
            f"those that change the images' axes. Use {sorted(view.ops, key=stage)}"
        )


def _refuse_image_ops(views: list[View], source: Source) -> None:
    for view in (view for view in views if not view.origin):
        if view.name != "image":
            require_images(source, "a dict of views")
        for op in each_op(view.ops):
            if isinstance(op, Op) and op.needs_image:
                require_images(source, repr(op))


def _check_keys(views: list[View], source: Source) -> None:
    """Raises if two arrays of the batch would have the same key."""
    used = collections.Counter(key for view in views for key in view.own_keys.values())
    pictures = {*moving_keys(spatial_among(source.fields)), *independent_among(source.fields)}
    plain = source.fields.keys() - pictures
    # Transforms know a view's own keys without its name, so those are taken too.
    used.update([*plain, *plain & painted_keys(views)])
    used.update({view.size_key for view in views if view.has_geometry})
    used.update([FRAME_INDEX] * source.has_frames)
    if twice := [key for key, count in used.items() if count > 1]:
        raise ValueError(f"the batch would have {twice[0]!r} twice; rename a view or a field")
