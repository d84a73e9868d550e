"""Batches of P classes with K examples each, for metric learning."""

from __future__ import annotations

import dataclasses

import numpy as np

from jaxdata import keys
from jaxdata.keys import Draws, Integers
from jaxdata.samplers.base import Batching, Sampler
from jaxdata.samplers.permutation import permute
from jaxdata.samplers.strata import Strata
from jaxdata.system import checks
from jaxdata.system.numeric import Values


@dataclasses.dataclass(frozen=True)
class Classes:
    """A sampler that fills each batch with different classes, and several examples of each.

    A class's examples stand side by side. All classes come equally often, whatever their sizes. One
    that has too few examples repeats them, each row with draws of its own. Examples without a class
    are never drawn. An epoch is always shuffled, and has as many steps as it would without a
    sampler, but no masked rows.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> source = jd.ArraySource(np.zeros((100, 4, 4), np.uint8), np.arange(100) % 10)
        >>> loader = jd.Loader(source, batch_size=8, sampler=jd.samplers.Classes(4))
        >>> loader[0]["label"].tolist()
        [9, 9, 9, 9, 1, 1, 1, 1]

    Args:
        per_class: The rows for each class in a batch. It must divide the batch size.
    """

    per_class: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "per_class", checks.integer("per_class", self.per_class))


class ClassSampler(Sampler):
    """The order under `Classes`: shuffled rounds of the classes, and of each class's examples.

    A round of classes leaves out the few that would not fill a batch, so that no batch has a class
    twice. A round of a class's examples does likewise. The next round leaves out others.
    """

    def __init__(self, batching: Batching, classes: Classes, labels: Values | None) -> None:
        super().__init__(batching)
        self.description, self._per_class = repr(classes), classes.per_class
        if labels is None:
            raise ValueError(f"{classes} needs exactly one label for each example")
        self._per_batch, rest = divmod(batching.batch_size, classes.per_class)
        if rest:
            raise ValueError(f"{classes} needs a batch_size that is a multiple of that number")
        strata = Strata.of(labels.clip(-1))
        first = int(labels.min() < 0)  # skips the stratum of the examples without a class
        self._classes, self._counts = strata.classes - first, strata.sizes[first:]
        self._members = labels.argsort(kind="stable")
        self._starts = strata.sizes.cumsum()[first:] - self._counts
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
        # A group is a class's rows in one batch. A visit is one round through the classes.
        groups, rows = np.divmod(epoch * self.length + positions, self._per_class)
        visits, places = np.divmod(groups, class_count - class_count % self._per_batch)
        classes = permute(places, class_count, keys.at(keys.named("classes", seed), visits))

        counts = self._counts[classes]
        rounds, places = np.divmod(visits, np.maximum(counts // self._per_class, 1))
        own = keys.at(keys.at(keys.named("class", seed), classes), rounds)
        places = permute((places * self._per_class + rows) % counts, counts, own)
        return self._member(classes, places)

    def substitutes(self, bucket: int, indices: Integers, draws: Draws) -> Integers:
        classes = self._classes[indices]
        return self._member(classes, keys.below(draws, self._counts[classes]))

    def _member(self, classes: Integers, places: Integers) -> Integers:
        found: Integers = self._members[self._starts[classes] + places]
        return found
