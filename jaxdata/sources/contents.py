"""Checksums of a sample of examples, which detect other data under the same names.

States and work directories store them, so the way they are computed never changes.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.spatial import Spatial
from jaxdata.fields.stored import PictureField
from jaxdata.keys import Integers
from jaxdata.samplers import permutation
from jaxdata.sources.base import Source, open_example, with_fields_open
from jaxdata.sources.frames import one_image
from jaxdata.sources.holding import map_examples
from jaxdata.system.numeric import as_bytes

Contents = dict[str, Any]  # plain JSON

_RUNS, _RUN = 8, 4  # examples are sampled in runs, since Parquet reads a whole row group for each
_HELD_SAMPLE = 4096  # examples, for fields that are known without reading
_UNKNOWN = "-"
_FEW, _FEW_AS_SHARE = 2, 0.25  # how many sampled files may differ and be forgiven


def sampled(count: int) -> Integers:
    """The indices of the sampled examples: runs spread evenly from the first to the last."""
    starts = np.arange(_RUNS) * max(count - _RUN, 0) // (_RUNS - 1)
    return np.unique(starts[:, None] + np.arange(min(_RUN, count)))


def contents_of(source: Source, indices: Integers | None = None) -> Contents:
    """The checksums of some examples' files, pixels and fields.

    `indices` is the usual sample by default. In it, -1 stands for an example that is gone.
    """
    indices = sampled(len(source)) if indices is None else indices
    present = indices[indices >= 0]
    sums = np.full((len(indices), 2 + len(source.fields)), _UNKNOWN, object)
    sums[indices >= 0] = _read(source, present)
    readers = [reader for reader, _, _ in source.table.by_reader(present)]
    # A user's dataset may augment by itself, so what differs in a second read is not compared.
    if source.names is None or any(r.store.is_foreign for r in readers):
        sums[:, (sums[indices >= 0] != _read(source, present)).any(axis=0)] = _UNKNOWN
    files, images, *values = map(" ".join, sums.T)
    held = source.held_values(permutation.sample(len(source), _HELD_SAMPLE))
    fields = {}
    for (key, field), own in zip(source.fields.items(), values, strict=True):
        fields[key] = described = {"values": own}
        if key in held and not isinstance(field, PictureField):
            described["more values"] = _checksum(as_bytes(held[key]))
        elif key not in held and readers:
            described[f"column in a {readers[0].origin.kind}"] = str(field.column)
        options = field.options() if isinstance(field, Spatial) else {}
        described |= {name: str(value) for name, value in options.items() if name != "labels"}
    return {"files": files, "images": images, "fields": fields}


def _read(source: Source, indices: Integers) -> Any:
    """A row of checksums for each example: its file, its pixels, and each of its fields."""

    def checksums(index: int) -> list[str]:
        with contextlib.suppress(DataError, OSError):
            picture, values = with_fields_open(source, one_image(source, index))
            own = [picture.pixels(), *(values[key] for key in source.fields)]
            return [_checksum(picture.encoded()), *(_checksum(as_bytes(value)) for value in own)]
        return [_UNKNOWN] * (2 + len(source.fields))

    # Another library's dataset may not be safe to read from two threads.
    rows = list(map_examples(checksums, source, indices, threads=1))
    return np.array(rows, object).reshape(len(indices), 2 + len(source.fields))


def _checksum(data: bytes | None) -> str:
    return _UNKNOWN if data is None else f"{zlib.crc32(data):08x}"


def other_images(saved: Contents, now: Contents, *, forgives: bool = True) -> str:
    """A sentence that says how many sampled images differ, or "" if they are the same.

    With `forgives`, a few may differ, since files go bad or are mended.
    """
    files, images = (_compared(saved[key], now[key]) for key in ("files", "images"))
    # Another decoder may give other pixels, and other metadata makes another file.
    return _too_many(np.fmax(files, images), "images", forgives)


def other_fields(saved: Contents, now: Contents, source: Source) -> Iterator[str]:
    """Yields a sentence for each difference in the saved fields. Added fields do not count."""
    for key, then in saved["fields"].items():
        if (own := now["fields"].get(key)) is None:
            yield f"the field {key!r} is gone"
            continue
        is_file = isinstance(source.fields[key], PictureField)
        if other := _too_many(_compared(then["values"], own["values"]), repr(key), is_file):
            yield other
            continue
        for name in sorted(then.keys() & own.keys() - {"values"}):
            if then[name] != own[name] and name == "more values":
                yield f"some examples have other {key!r}"
            elif then[name] != own[name]:
                yield f"the {name} of {key!r} was {then[name]} and is now {own[name]}"


def readable_in(saved: Contents, count: int) -> Integers:
    """The sampled examples, of `count` in all, that could be read when `saved` was made."""
    return sampled(count)[[own != _UNKNOWN for own in saved["images"].split()]]


def images_among(source: Source, saved: Contents) -> Iterator[int]:
    """The indices of the examples whose pixels are in the saved sample. It reads all examples."""
    known = set(saved["images"].split()) - {_UNKNOWN}

    def is_known(index: int) -> bool:
        with contextlib.suppress(DataError):
            return _checksum(as_bytes(one_image(source, index)[0].pixels())) in known
        return False

    found = map_examples(is_known, source, range(len(source)))
    return (index for index, is_among in enumerate(found) if is_among)


def _compared(first: str, second: str) -> Any:
    """1 where two checksums are equal, 0 where they differ, and NaN where one is unknown."""
    pairs = zip(first.split(), second.split(), strict=False)
    return np.array([np.nan if _UNKNOWN in pair else pair[0] == pair[1] for pair in pairs], float)


def _too_many(are_same: Any, what: str, forgives: bool) -> str:
    """A sentence that says how many examples differ, or "" if none do or they are forgiven."""
    other, known = int((are_same == 0).sum()), int(np.isfinite(are_same).sum())
    is_few = forgives and other < known and other <= max(_FEW, _FEW_AS_SHARE * known)
    return f"{other} of {known} sampled examples have other {what}" if other and not is_few else ""


class Sample(NamedTuple):
    """Checksums of sampled labels and pixels, which identify a source that has no names.

    They are None where an example is unreadable, or where two reads differ.
    """

    labels: list[str | None]
    pixels: list[str | None]

    @classmethod
    def of(cls, source: Source) -> Sample:
        indices = [] if source.names else permutation.sample(len(source), _RUNS * _RUN).tolist()
        reads = np.array([_label_and_pixels(source, index) for index in 2 * indices], object)
        first, second = reads.reshape(2, len(indices), 2)
        first[:, (first != second).any(axis=0)] = None  # the dataset augments by itself
        return cls(*first.T.tolist())

    @property
    def repeats_pixels(self) -> bool:
        """Whether two reads give the same pixels, as far as the sample shows."""
        return not self.pixels or any(self.pixels)


def _label_and_pixels(source: Source, index: int) -> tuple[str | None, str | None]:
    try:
        picture, values = open_example(source, index)
        label = np.asarray(values.get("label", ()), np.float64).ravel()
        # A pack fills up short lists with -1.
        return _array_checksum(label[label != -1]), _array_checksum(picture.pixels())
    except (DataError, OSError):
        return None, None


def _array_checksum(array: Any) -> str:
    layout = zlib.crc32(f"{array.shape} {array.dtype.name}".encode())
    return f"{zlib.crc32(array.tobytes(), layout):08x}"
