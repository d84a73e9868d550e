"""Batches of P classes with K examples each, for metric learning."""

from __future__ import annotations

import dataclasses

import numpy as np

from jaxdata import keys
from jaxdata.keys import Draws, Integers
from jaxdata.samplers.base import Batching, Sampler
from jaxdata.samplers.permutation import permute
from jaxdata.system import checks
from jaxdata.system.numeric import Values


@dataclasses.dataclass(frozen=True)
class Classes:
    """Fills each batch with different classes, and `per_class` examples of each side by side.

    All classes come equally often, whatever their sizes. One with fewer than `per_class` examples
    repeats them, each row with draws of its own. Examples without a class are never drawn. An
    epoch has as many steps as it would without a sampler, and no masked rows.
    """

    per_class: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "per_class", checks.integer("per_class", self.per_class))


class ClassSampler(Sampler):
    """Goes through the classes in shuffled rounds, and through each class's examples likewise.

    A round leaves out the few that would not fill a batch, or a class's rows, so that none of
    those holds one twice. The next round leaves out others.
    """

    def __init__(self, batching: Batching, classes: Classes, labels: Values | None) -> None:
        super().__init__(batching)
        self.description, self._per_class = repr(classes), classes.per_class
        if labels is None:
            raise ValueError(f"{classes} needs exactly one label for each example")
        self._per_batch, rest = divmod(batching.batch_size, classes.per_class)
        if rest:
            raise ValueError(f"{classes} needs a batch_size that is a multiple of that number")
        self._members = labels.argsort(kind="stable")[np.count_nonzero(labels < 0) :]
        self._starts = np.flatnonzero(np.diff(labels[self._members], prepend=-1))
        self._labels, self._classes = labels, labels[self._members[self._starts]]
        self._counts = np.diff(self._starts, append=len(self._members))
        if len(self._counts) < self._per_batch:
            raise ValueError(
                f"{classes} needs {self._per_batch} classes for batch_size={batching.batch_size}, "
                f"and {len(self._counts)} have examples. Raise per_class, or lower batch_size"
            )

    @property
    def length(self) -> int:
        return self.batching.steps(self.batching.count) * self.batching.batch_size

    def examples(self, epoch: int, positions: Integers) -> Integers:
        seed, class_count = self.batching.seed, len(self._counts)
        groups, rows = np.divmod(epoch * self.length + positions, self._per_class)
        visits, places = np.divmod(groups, class_count - class_count % self._per_batch)
        classes = permute(places, class_count, keys.at(keys.named("classes", seed), visits))

        counts = self._counts[classes]
        rounds, places = np.divmod(visits, np.maximum(counts // self._per_class, 1))
        own = keys.at(keys.at(keys.named("class", seed), classes), rounds)
        places = permute((places * self._per_class + rows) % counts, counts, own)
        found: Integers = self._members[self._starts[classes] + places]
        return found

    def substitutes(self, bucket: int, indices: Integers, draws: Draws) -> Integers:
        classes = self._classes.searchsorted(self._labels[indices])
        found: Integers = self._members[
            self._starts[classes] + keys.below(draws, self._counts[classes])
        ]
        return found
