"""Draws from several parts in fixed shares. Any draw can be computed on its own."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from jaxdata import keys
from jaxdata.keys import Integers
from jaxdata.samplers.permutation import permute
from jaxdata.samplers.shares import Shares

Members = range | Integers  # the indices of one part's examples


@dataclasses.dataclass(frozen=True, eq=False)
class Mixture:
    """The parts of a source, and the share of the draws that each gets."""

    members: Sequence[Members]
    shares: Sequence[float]  # above 0, with a sum of 1

    @functools.cached_property
    def sizes(self) -> Integers:
        return np.array([len(members) for members in self.members])

    @functools.cached_property
    def _shares_by_seed(self) -> dict[int, Shares]:
        return {}

    def draw(self, numbers: Integers, seed: int) -> tuple[Integers, Integers]:
        """The part of each of these draws, and how often that part was drawn before."""
        if seed not in self._shares_by_seed:
            self._shares_by_seed[seed] = Shares(self.shares, keys.named("mix", seed))
        return self._shares_by_seed[seed].draw(numbers)

    def examples(self, numbers: Integers, seed: int, shuffle: bool) -> Integers:
        """The example of each of these draws. A part gives all of its examples before any again."""
        parts, ranks = self.draw(numbers, seed)
        passes, places = np.divmod(ranks, self.sizes[parts])
        if shuffle:
            drawn, which = np.unique(parts, return_inverse=True)
            part_keys = np.array([keys.named("part", seed, part) for part in drawn.tolist()])
            places = permute(places, self.sizes[parts], keys.at(part_keys[which], passes))
        return self.indices(parts, places)

    def indices(self, parts: Integers, places: Integers) -> Integers:
        """The example at each place of each part."""
        indices, order = np.empty(len(parts), np.int64), parts.argsort()
        drawn, starts = np.unique(parts[order], return_index=True)
        for part, rows in zip(drawn.tolist(), np.split(order, starts[1:]), strict=False):
            indices[rows] = members_at(self.members[part], places[rows])
        return indices

    def within(self, indices: Integers) -> Mixture | None:
        """The same mixture among a subset's examples, or None if no part has any of them."""
        members = [np.flatnonzero(_is_in(indices, part)) for part in self.members]
        kept = [part for part, own in enumerate(members) if len(own)]
        if not (total := sum(self.shares[part] for part in kept)):
            return None
        return Mixture([members[p] for p in kept], [self.shares[p] / total for p in kept])


def members_at(members: Members, places: Integers) -> Integers:
    return members.start + places if isinstance(members, range) else members[places]


def _is_in(indices: Integers, members: Members) -> keys.Flags:
    if isinstance(members, range):
        return (indices >= members.start) & (indices < members.stop)
    return np.isin(indices, members)
