"""Makes one view of a run of examples: its windows, its later steps, and the fields that follow."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdata.batches import unmoved
from jaxdata.batches.buffer import BatchBuffer
from jaxdata.batches.examples import ExampleWriter
from jaxdata.batches.views import Geometry, Step, View, plan_all
from jaxdata.errors import DataError
from jaxdata.fields.base import Example
from jaxdata.fields.spatial import SpatialFields, move_fields
from jaxdata.fields.to_original import TO_ORIGINAL, to_original
from jaxdata.imaging.pictures import Canvas, Patches
from jaxdata.imaging.render import Renderer, rendered_each
from jaxdata.imaging.window import Window
from jaxdata.keys import Draws, Integers, Keys
from jaxdata.ops.patches import POSITIONS, Patchify


class Targets(NamedTuple):
    """Some rows of a batch, with the example and the key of each."""

    rows: Integers
    indices: Integers
    keys: Keys

    def at(self, places: Integers | slice) -> Targets:
        return Targets(self.rows[places], self.indices[places], self.keys[places])


class UnfitError(Exception):
    """Raised when no window can be planned for some images, such as those smaller than a crop."""

    def __init__(self, errors: dict[int, DataError]) -> None:
        self.errors = errors  # by row


class Painter:
    """Plans one view's windows for a run of examples, and writes the results into the batch.

    It treats the copies that `Views` makes as pictures and rows of their own.
    """

    def __init__(self, view: View, sizes: Integers, targets: Targets, out: BatchBuffer) -> None:
        self._view, self._out = view, out
        if view.stacking:
            rows, indices = self._of_copies(targets.rows), targets.indices.repeat(view.copies)
            sizes = sizes.repeat(view.copies, 0)
            targets = Targets(rows, indices, view.keys(targets.keys))
        self._sizes, self._targets = sizes, targets
        self._windows = self._plan(view.stages[0], sizes, targets)
        self.renderer = Renderer(self._windows[0])
        if view.adds_to_original:  # later steps may overwrite these matrices
            self._to_original = to_original(self._windows)
            out.up_front[view.key_of(TO_ORIGINAL)][targets.rows] = self._to_original

    def paint(
        self, patches: Patches, opened: Sequence[Example], writers: Sequence[ExampleWriter]
    ) -> None:
        """Makes the view of some decoded patches, and writes it into their rows.

        `opened` has each patch's fields, and is empty if none move. `writers` has each patch's
        writer, and is empty if there are no transforms.
        """
        view = self._view
        if view.stacking:
            layout = patches.layout.repeat(view.copies, 0)
            patches = patches._replace(numbers=self._of_copies(patches.numbers), layout=layout)
        if view.is_one_window:
            self._straight_into_batch(patches)
        elif view.patching and view.is_window_then_patches and not opened:
            return self._straight_into_patches(view.patching, patches)
        if not (view.later or opened):
            return
        targets, places = self._targets.at(patches.numbers), range(len(patches.numbers))
        sizes = self._sizes[patches.numbers].tolist()
        given = [
            writers[n // view.copies].hand_out(sizes[n]) if view.transforms else {} for n in places
        ]
        examples = [given[n] | (opened[n // view.copies] if opened else {}) for n in places]
        if not view.is_one_window:
            for example, image in zip(examples, self.renderer.images(patches), strict=True):
                example["image"] = image
        first, *rest = (window.part(patches.numbers) for window in self._windows)
        move_fields(view.fields, examples, sizes, first)
        self._follow(rest, examples, view.fields)
        if view.adds_to_original:
            for n in places:
                examples[n][TO_ORIGINAL] = self._to_original[patches.numbers[n]]
        examples = self._later_stages(examples, targets)
        self._put(examples, targets)
        if view.transforms:
            for n in places:
                writers[n // view.copies].take_back(view, given[n], examples[n])

    def canvas(self) -> Canvas | None:
        """Where the decoder may resample straight into the batch, if the view does no more."""
        view, out = self._view, self._out.up_front.get(self._view.name)
        if out is None or view.later or view.stacking or view.fields:
            return None
        return self.renderer.canvas(out, self._targets.rows)

    def _of_copies(self, numbers: Integers) -> Integers:
        """The numbers of all copies of these rows or pictures."""
        return (numbers[:, None] * self._view.copies + np.arange(self._view.copies)).ravel()

    def _straight_into_batch(self, patches: Patches) -> None:
        renderer, dtype = self.renderer, patches.memory.dtype
        for number in patches.numbers[: 1 if renderer.has_one_size else None].tolist():
            shape = (*renderer.sizes[number], patches.channels)
            out = self._out.array(self._view.name, shape, dtype, int(self._targets.indices[number]))
        renderer.paint(patches, out, self._targets.rows[patches.numbers])

    def _straight_into_patches(self, op: Patchify, patches: Patches) -> None:
        """Resamples and cuts one image at a time, so that it is cut while in the core's cache."""
        view, (of_patches, of_positions) = self._view, op.shapes(patches.channels)
        index = int(self._targets.indices[patches.numbers[0]])
        out = self._out.array(view.name, of_patches, patches.memory.dtype, index)
        positions = self._out.array(view.key_of(POSITIONS), of_positions, np.dtype("i4"), index)
        for place, row in enumerate(self._targets.rows[patches.numbers].tolist()):
            (image,) = self.renderer.images(patches.part(slice(place, place + 1)))
            op.cut_into(image, out[row], positions[row])

    def _follow(
        self, windows: Sequence[Window], examples: list[Example], fields: SpatialFields
    ) -> None:
        """Takes the examples' images and `fields` through these windows in turn."""
        for window in windows:
            images = [example["image"] for example in examples]
            move_fields(fields, examples, [image.shape[:2] for image in images], window)
            for example, image in zip(examples, rendered_each(window, images), strict=True):
                example["image"] = image

    def _later_stages(self, examples: list[Example], targets: Targets) -> list[Example]:
        for steps in self._view.stages[1:]:
            if isinstance(steps[0], Geometry):
                sizes = np.array([example["image"].shape[:2] for example in examples])
                self._follow(self._plan(steps, sizes, targets), examples, self._view.moving)
                continue
            for step in steps:
                pairs = zip(examples, step.draws(targets.keys), strict=True)
                examples = [self._run(step, *pair) for pair in pairs]
        return examples

    def _run(self, step: Step, example: Example, draws: Draws) -> Example:
        """Runs one step on one example, and checks the keys that it has added."""
        known = set(example) if step.before_geometry else set()
        if not self._view.has_image:
            example.pop("image", None)
        example = self._view.run_op(step.op, example, draws, self._view.moving)
        if "image" in example and not self._view.has_image:
            raise ValueError("a source without images can have no 'image'; use another key")
        unmoved.refuse_made(step.before_geometry, known, example, self._view.moving)
        return example

    def _put(self, examples: list[Example], targets: Targets) -> None:
        """Moves the view's own arrays out of each example and into the batch."""
        places = zip(targets.rows.tolist(), targets.indices.tolist(), strict=True)
        for example, (row, index) in zip(examples, places, strict=True):
            for own, key in self._view.own_keys.items():
                if (value := example.pop(own, None)) is not None:
                    self._out.array(key, value.shape, value.dtype, index)[row] = value

    def _plan(self, geometries: list[Geometry], sizes: Integers, targets: Targets) -> list[Window]:
        """The windows of `geometries`. If some images fit none, `UnfitError` names their rows."""

        def plan(places: slice) -> list[Window]:
            # A narrower window would clip boxes, and shift the pixels of images at other scales.
            return plan_all(geometries, sizes[places], targets.keys[places], not self._view.fields)

        with contextlib.suppress(DataError):
            return plan(slice(None))
        errors = {}
        for number, row in enumerate(targets.rows.tolist()):
            try:
                plan(slice(number, number + 1))
            except DataError as error:
                errors[row // self._view.copies] = error
        if not errors:
            return plan(slice(None))  # no image fails alone, so this raises the op's own error
        raise UnfitError(errors) from None
