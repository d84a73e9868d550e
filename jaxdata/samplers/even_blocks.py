"""Passes over thousands of a mixture's parts at once, which need no table of their blocks."""

from __future__ import annotations

import numpy as np

from jaxdata import keys
from jaxdata.keys import Integers, Keys
from jaxdata.samplers.permutation import permute


class EvenBlocks:
    """The order of many parts, each of which is read in blocks of one size.

    A pass shuffles a part's blocks, and then the examples within each section of blocks. For each
    part, `sizes` counts its examples, `block` those in a block, and `section` the blocks in a
    section.
    """

    def __init__(self, sizes: Integers, block: Integers, section: Integers, key: np.uint64) -> None:
        self._sizes, self._block, self._section, self._key = sizes, block, section, key

    def places(self, parts: Integers, ranks: Integers) -> Integers:
        """The example that each part gives after it has given `ranks` others."""
        sizes, block = self._sizes[parts], self._block[parts]
        passes, spots = np.divmod(ranks, sizes)
        pass_keys, section = self._pass_keys(parts, passes), self._section[parts] * block
        starts = spots - spots % section
        lengths = np.minimum(section, sizes - starts)
        spots = starts + permute(spots - starts, lengths, keys.at(pass_keys, starts))
        places: Integers = self._blocks_at(parts, spots // block, pass_keys) * block + spots % block
        return places

    def in_play(self, starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
        """The part and the number of each block in the sections from rank `starts` up to `stops`.

        A part that has no such rank keeps the section that it is in.
        """
        per_pass = -(-self._sizes // self._block)
        passes, spots = np.divmod([starts, np.maximum(stops - 1, starts)], self._sizes)
        sections = spots // (self._section * self._block)
        first = passes[0] * per_pass + sections[0] * self._section
        end = passes[1] * per_pass + np.minimum((sections[1] + 1) * self._section, per_pass)
        counts = np.minimum(end - first, 2 * per_pass)  # two passes' slots hold every block
        parts = np.arange(len(counts)).repeat(counts)
        slots = (first + counts - counts.cumsum())[parts] + np.arange(len(parts))
        passes, slots = np.divmod(slots, per_pass[parts])
        return parts, self._blocks_at(parts, slots, self._pass_keys(parts, passes))

    def _pass_keys(self, parts: Integers, passes: Integers) -> Keys:
        return keys.at(keys.at(self._key, parts), passes)

    def _blocks_at(self, parts: Integers, slots: Integers, pass_keys: Keys) -> Integers:
        """The block in each slot of a pass.

        A short last block stays last, so that every other starts at a multiple of its size.
        """
        full = self._sizes[parts] // self._block[parts]
        return np.where(slots < full, permute(slots % full, full, ~pass_keys), full)
