"""Aspect-ratio buckets. A step's bucket is a function of the seed, so all hosts have one shape."""

from __future__ import annotations

import dataclasses
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from jaxdata import keys
from jaxdata.keys import Draws, Flags, Integers
from jaxdata.samplers.base import Batching, Sampler
from jaxdata.samplers.permutation import permute
from jaxdata.system import checks
from jaxdata.system.numeric import Values

Size = tuple[int, int]

_MAX_BUCKETS = 255  # so that a byte holds an example's bucket, or `_UNREADABLE`
_UNREADABLE = _MAX_BUCKETS
_CHUNK = 1 << 16


@dataclasses.dataclass(frozen=True)
class Buckets:
    """Takes every global batch from the examples that are nearest to one aspect ratio.

    Each example is seen once an epoch. A bucket's last batch is filled with masked rows, or left
    out under `drop_remainder`. With `shuffle=True`, all buckets' batches are shuffled together.

    Args:
        sizes: Each bucket's (height, width). An example goes to the one with the nearest log
            aspect ratio, and in a tie to the one that is listed first.
    """

    sizes: Sequence[Size]

    def __post_init__(self) -> None:
        if np.ndim(self.sizes) != 2 or np.shape(self.sizes)[1] != 2:
            raise ValueError(f"sizes must be a list of (height, width), not {self.sizes!r:.80}")
        sizes = tuple(tuple(checks.integer("a side", side) for side in own) for own in self.sizes)
        object.__setattr__(self, "sizes", sizes)
        if len(sizes) > _MAX_BUCKETS:
            raise ValueError(f"{len(sizes)} buckets are more than the limit of {_MAX_BUCKETS}")
        for first, second in itertools.pairwise(sorted(self.sizes, key=_ratio)):
            if _ratio(first) == _ratio(second):
                raise ValueError(
                    f"{first} and {second} have one aspect ratio, so no example would go to the "
                    "second. For several resolutions, make a loader for each from jd.subset"
                )

    @classmethod
    def of_area(cls, area: int, *, step: int = 64, max_ratio: float = 2) -> Buckets:
        """Returns the largest sizes of at most `area` pixels whose sides are multiples of `step`.

        No side is more than `max_ratio` times the other. The sizes run from tall to wide.
        """
        area, step = checks.integer("area", area), checks.integer("step", step)
        most, sizes = checks.number("max_ratio", max_ratio, 1), set[Size]()
        for short in range(math.isqrt(area) // step * step, 0, -step):
            long = area // short // step * step
            if long > most * short and sizes:
                break
            long = min(long, int(most * short) // step * step)
            sizes |= {(short, long), (long, short)}
        if not sizes:
            raise ValueError(
                f"area={area} has no room for step={step}. It counts pixels, as in 512 * 512"
            )
        return cls(sorted(sizes, key=_ratio))

    def nearest(self, image_sizes: Values) -> Values:
        """Returns the number of the bucket for each row of (height, width)."""
        order = sorted(range(len(self.sizes)), key=lambda number: _ratio(self.sizes[number]))
        # Squared ratios of whole numbers round alike on every machine, which logarithms need not.
        edges = []
        for low, high in itertools.pairwise(order):
            edge = float(_ratio(self.sizes[low]) * _ratio(self.sizes[high]))
            edges.append(edge if low < high else math.nextafter(edge, 0))
        heights, widths = np.maximum(image_sizes, 1).astype(np.float64).T ** 2
        return np.array(order, np.uint8)[np.searchsorted(edges, widths / heights)]


def _ratio(size: Size) -> Fraction:
    return Fraction(size[1], size[0])


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


def assigned(buckets: Buckets, image_sizes: Iterable[Values]) -> Values:
    """Each example's bucket, from the sizes of one stretch of them after another.

    An image that cannot be opened joins the largest bucket, where it has the most substitutes.
    """
    numbers = np.concatenate(
        [
            np.where(sizes[part, 0], buckets.nearest(sizes[part]), _UNREADABLE)
            for sizes in image_sizes
            for part in _chunks(len(sizes))
        ]
    )
    numbers[numbers == _UNREADABLE] = _counts(numbers)[:_UNREADABLE].argmax()
    return numbers


def _counts(numbers: Values) -> Integers:
    counts = (np.bincount(numbers[part], minlength=256) for part in _chunks(len(numbers)))
    return sum(counts, np.zeros(256, np.int64))


class BucketSampler(Sampler):
    """Holds the examples grouped by bucket, and nothing for any epoch. It omits empty buckets."""

    def __init__(self, batching: Batching, buckets: Buckets, numbers: Values) -> None:
        super().__init__(batching)
        self.is_random, counts = batching.shuffle, _counts(numbers)
        checksum = zlib.crc32(numbers.data)
        self.description = f"Buckets({list(buckets.sizes)}), filled as {checksum:08x}"
        # The last example comes last, so that without shuffling its result overwrites the fillers'.
        used = [n for n in range(len(buckets.sizes)) if batching.steps(counts[n])]
        used.sort(key=lambda number: bool(number == numbers[-1]))
        if not used:
            raise ValueError(
                f"drop_remainder=True leaves no batch: batch_size is {batching.batch_size}, and "
                f"the largest bucket has {counts.max()} examples"
            )
        self.sizes, self._counts = [buckets.sizes[number] for number in used], counts[used]
        starts = counts.cumsum() - counts
        self._members, self._starts = _grouped(numbers, starts), starts[used]
        self._first_batches = np.cumsum([0, *map(batching.steps, self._counts)])

    @property
    def length(self) -> int:
        rows = int(self._first_batches[-1]) * self.batching.batch_size
        if self.is_random or self.batching.drop_remainder:
            return rows
        return rows - int(-self._counts[-1] % self.batching.batch_size)

    def examples(self, epoch: int, positions: Integers) -> Integers:
        buckets, places = self._places(epoch, positions)
        counts = self._counts[buckets]
        if self.is_random:
            own = keys.at(keys.named("bucket", self.batching.seed, epoch), buckets)
            places = permute(places % counts, counts, own)
        found = self._members[self._starts[buckets] + np.minimum(places, counts - 1)]
        return np.asarray(found, np.int64)

    def are_real(self, epoch: int, positions: Integers) -> Flags:
        buckets, places = self._places(epoch, positions)
        return places < self._counts[buckets]

    def buckets(self, epoch: int, batches: Integers) -> Integers:
        return self._batches(epoch, batches)[0]

    def substitutes(self, bucket: int, indices: Integers, draws: Draws) -> Integers:
        places = self._starts[bucket] + keys.below(draws, self._counts[bucket])
        return np.asarray(self._members[places], np.int64)

    def _batches(self, epoch: int, batches: Integers) -> tuple[Integers, Integers]:
        """Each one's bucket, and which of that bucket's batches it is."""
        batches = batches % (count := int(self._first_batches[-1]))
        if self.is_random:
            batches = permute(batches, count, keys.named("buckets", self.batching.seed, epoch))
        buckets = self._first_batches.searchsorted(batches, "right") - 1
        return buckets, batches - self._first_batches[buckets]

    def _places(self, epoch: int, positions: Integers) -> tuple[Integers, Integers]:
        batches, rows = np.divmod(positions, self.batching.batch_size)
        distinct, which = np.unique(batches, return_inverse=True)
        buckets, ranks = self._batches(epoch, distinct)
        return buckets[which], ranks[which] * self.batching.batch_size + rows


def _grouped(numbers: Values, starts: Integers) -> Values:
    """A stable `argsort`, in a quarter of its memory."""
    members = np.empty(len(numbers), np.min_scalar_type(len(numbers)))
    ends = starts.copy()
    for part in _chunks(len(numbers)):
        order, counts = numbers[part].argsort(kind="stable"), _counts(numbers[part])
        shifts = np.repeat(ends - (counts.cumsum() - counts), counts)
        members[shifts + np.arange(len(order))] = order + part.start
        ends += counts
    return members
