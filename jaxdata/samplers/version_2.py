"""The order of a mixture in version 2 states, which resume with it. It must never change."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from jaxdata import keys
from jaxdata.keys import Integers, Keys
from jaxdata.samplers.lanes import Lanes
from jaxdata.samplers.mixture import Mixture, members_at

_WHOLE = 1 << 30
_ROUND = 16  # draws whose parts are shuffled together


class Version2Mixture(Mixture):
    """A mixture whose draws come in short rounds, each of which has the parts in their shares."""

    @classmethod
    def of(cls, mixture: Mixture) -> Version2Mixture:
        return cls(mixture.members, mixture.shares)

    def draw(self, numbers: Integers, seed: int) -> tuple[Integers, Integers]:
        return self.draw_in_rounds(numbers, keys.named("mix", seed), _ROUND)

    @functools.cached_property
    def _weights(self) -> list[int]:
        return [max(1, round(share * _WHOLE)) for share in self.shares]

    def counts(self, draws: Integers) -> Integers:
        """How many of the first `draws` go to each part, with shape (len(draws), parts)."""
        counts = np.empty((len(draws), len(self.members)), np.int64)
        left, total = draws, sum(self._weights)
        # Each part takes its share of what those before it left. The first is the most exact.
        for part in np.argsort(self._weights, kind="stable").tolist():
            (rounds, rest), weight = np.divmod(left, total), self._weights[part]
            counts[:, part] = rounds * weight + rest * weight // total
            left, total = left - counts[:, part], total - weight
        return counts

    def draw_in_rounds(
        self, numbers: Integers, key: np.uint64 | Keys, together: int
    ) -> tuple[Integers, Integers]:
        """The part of each of these draws, and how often that part was drawn before."""
        rounds, places = np.divmod(numbers, together)
        round_keys, first, which = np.unique(
            keys.at(key, rounds), return_index=True, return_inverse=True
        )
        before = self.counts(rounds[first] * together)
        ends = (self.counts((rounds[first] + 1) * together) - before).cumsum(axis=1)
        slots = keys.at(round_keys[:, None], np.arange(together)).argsort(axis=1, kind="stable")
        parts, ranks = np.zeros((2, *slots.shape), np.int64)
        for end in ends.T:
            parts += slots >= end[:, None]
        for part, count in enumerate(before.T):
            is_its = parts == part
            ranks += is_its * (count[:, None] + is_its.cumsum(axis=1) - 1)
        return parts[which, places], ranks[which, places]


class Version2Lanes(Lanes):
    """The lanes of a version 2 mixture. Each pass deals a part's examples to them in turn."""

    _parts: Version2Mixture

    def examples(self, epoch: int, positions: Integers) -> Integers:
        lanes, places = self._split_since_start(epoch, positions)
        lane_keys = keys.at(keys.named("mix", self.batching.seed), lanes)
        parts, ranks = self._parts.draw_in_rounds(places // self._repeats, lane_keys, self._width)
        sizes = self._parts.sizes[parts]
        passes, dealt = np.divmod(ranks * self.lane_count + lanes, sizes)
        indices = np.empty(len(positions), np.int64)
        for part, number in np.unique([parts, passes], axis=1).T.tolist():
            chosen = (parts == part) & (passes == number)
            found = self._tape(part, number).examples(
                lanes[chosen], dealt[chosen] // self.lane_count
            )
            indices[chosen] = members_at(self._parts.members[part], found)
        return indices

    def _passes_in(
        self, steps: range, lanes: Integers
    ) -> Iterator[tuple[int, int, Integers, Integers]]:
        rounds = self._rounds_around(steps)
        for part, (start, stop) in enumerate(self._parts.counts(rounds * self._width).T.tolist()):
            size = len(self._parts.members[part])
            stop = max(stop, start + 1)  # a part that these steps leave out keeps its sections
            first = start * self.lane_count // size
            # Three passes are enough, since by then all of a part's blocks are in play.
            for number in range(first, min((stop * self.lane_count - 1) // size, first + 2) + 1):
                before = self._dealt(number * size)[lanes]
                yield part, number, start - before, stop - before

    def _lengths(self, part: int, number: int) -> Integers:
        size = len(self._parts.members[part])
        return self._dealt((number + 1) * size) - self._dealt(number * size)

    def _dealt(self, count: int) -> Integers:
        """How many of `count` examples each lane gets."""
        return (count - np.arange(self.lane_count) + self.lane_count - 1) // self.lane_count
