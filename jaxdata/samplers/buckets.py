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

BucketSize = tuple[int, int]

_MAX_BUCKETS = 255  # so that a byte holds an example's bucket, or `_UNREADABLE`
_UNREADABLE = _MAX_BUCKETS
_CHUNK = 1 << 16


@dataclasses.dataclass(frozen=True)
class Buckets:
    """A sampler that takes each global batch from the examples nearest to one aspect ratio.

    Give the loader a function from a bucket's (height, width) to its ops. An epoch shows each
    example once. A bucket's last batch is filled with masked rows, or left out under
    `drop_remainder`. With `shuffle=True`, all buckets' batches are shuffled together. The first
    loader reads every image's header.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> def recipe(size):
        ...     return [ops.ResizeToCover(size), ops.CenterCrop(size)]
        >>> buckets = jd.samplers.Buckets([(32, 32), (24, 40)])
        >>> loader = jd.Loader(jd.load("photos/train"), recipe, batch_size=8, sampler=buckets)
        >>> [(batch["image"].shape, int(batch["mask"].sum())) for batch in loader]
        [((8, 24, 40, 3), 3), ((8, 32, 32, 3), 8), ((8, 32, 32, 3), 1)]

    Args:
        sizes: Each bucket's (height, width), for up to 255 different aspect ratios. An example goes
            to the one with the nearest log aspect ratio, and in a tie to the one listed first.
    """

    sizes: Sequence[BucketSize]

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
        """Returns buckets of about one area: the largest size for each shape, from tall to wide.

        Example:
            >>> import jaxdata as jd
            >>> jd.samplers.Buckets.of_area(256 * 256).sizes
            ((320, 192), (256, 256), (192, 320))

        Args:
            area: The most pixels that a size may have.
            step: Both sides are multiples of this.
            max_ratio: No side is more than this many times the other.
        """
        area, step = checks.integer("area", area), checks.integer("step", step)
        most, sizes = checks.number("max_ratio", max_ratio, 1), set[BucketSize]()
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


def _ratio(size: BucketSize) -> Fraction:
    return Fraction(size[1], size[0])


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


def assigned(buckets: Buckets, image_sizes: Iterable[Values]) -> Values:
    """The number of each example's bucket. `image_sizes` yields the examples' sizes in pieces.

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
    """The order under `Buckets`. Buckets that make no batch are left out, and get no number."""

    def __init__(self, batching: Batching, buckets: Buckets, numbers: Values) -> None:
        super().__init__(batching)
        self.is_random, counts = batching.shuffle, _counts(numbers)
        batching.check_has_batch(
            int(counts.max()), f"the largest bucket has {counts.max()} examples"
        )
        checksum = zlib.crc32(numbers.data)
        self.description = f"Buckets({list(buckets.sizes)}), filled as {checksum:08x}"
        used = [n for n in range(len(buckets.sizes)) if batching.steps(counts[n])]
        # The last example's bucket comes last. Without shuffling, `results[batch["index"]] = ...`
        # then overwrites what masked rows, whose index is -1, have written.
        used.sort(key=lambda number: bool(number == numbers[-1]))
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
        """Each batch's bucket, and which of that bucket's batches it is."""
        batches = batches % (count := int(self._first_batches[-1]))
        if self.is_random:
            batches = permute(batches, count, keys.named("buckets", self.batching.seed, epoch))
        buckets = self._first_batches.searchsorted(batches, "right") - 1
        return buckets, batches - self._first_batches[buckets]

    def _places(self, epoch: int, positions: Integers) -> tuple[Integers, Integers]:
        """Each position's bucket, and how many rows of that bucket's batches come before it."""
        batches, rows = np.divmod(positions, self.batching.batch_size)
        distinct, which = np.unique(batches, return_inverse=True)
        buckets, ranks = self._batches(epoch, distinct)
        return buckets[which], ranks[which] * self.batching.batch_size + rows


def _grouped(numbers: Values, starts: Integers) -> Values:
    """The examples' indices, sorted by bucket: a stable `argsort` in a quarter of its memory."""
    members = np.empty(len(numbers), np.min_scalar_type(len(numbers)))
    ends = starts.copy()
    for part in _chunks(len(numbers)):
        order, counts = numbers[part].argsort(kind="stable"), _counts(numbers[part])
        shifts = np.repeat(ends - (counts.cumsum() - counts), counts)
        members[shifts + np.arange(len(order))] = order + part.start
        ends += counts
    return members
