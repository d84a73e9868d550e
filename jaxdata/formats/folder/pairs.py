"""Finds images that belong to other images, as masks and depth maps do: by name, then by looks."""

from __future__ import annotations

import contextlib
import functools
import itertools
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.mask_looks import is_black_and_white
from jaxdata.imaging.decode import open_image
from jaxdata.imaging.pixels import NATIVE
from jaxdata.sources.file_names import named_in, says_annotations
from jaxdata.sources.names import encode
from jaxdata.sources.stores.files import Files
from jaxdata.system.numeric import Values
from jaxdata.system.places import Place

_PLAIN_FOLDERS, _FILES_EACH, _PARTNERS, _MOST_HITS = 3, 4, 4, 500
_MOST_SEARCHED = 12  # with more top folders, only a file's neighbours are looked at
_NEIGHBOURS = 8
_SIDES = ("image", "mask")
_ALIKE = 0.8  # the correlation of two thumbnails of one scene
_MOST_VALUES, _SHRUNK = 32, 256  # of a mask, once it is shrunk
_WORD_BEFORE, _WORD_AFTER = r"(?:[A-Za-z]+[-_. ]?)?", r"(?:(?:[-_. ]?[A-Za-z]|_\d)[\w.-]*)?"
_MAP_WORDS = re.compile(r"depth|disp|normal|alpha|matte|edge|saliency|^(nir|ir|thermal)$", re.I)


class Looks(NamedTuple):
    """What tells a photo from a mask or a depth map."""

    shape: float  # its width over its height
    is_grey: bool
    is_flat: bool  # with few values, or in black and white
    is_deep: bool
    thumbnail: Values


class Pair(NamedTuple):
    """The paths of an image, and of another that belongs to it."""

    image: str
    other: str
    is_mask: bool


class Pairing:
    """Looks for pairs among `files`. `counts` has how many lie under each top folder."""

    def __init__(self, files: Files, counts: dict[str, int]) -> None:
        self._files, self._names = files, files.names
        edges = itertools.pairwise(itertools.accumulate(counts.values(), initial=0))
        self._folders = {f: range(*e) for f, e in zip(counts, edges, strict=True) if e[1] > e[0]}
        self._looks = functools.cache(self._looks_of)
        self._seen: dict[str, int] = {}  # the records that it has looked at, by name

    def of_other_kind(self) -> list[Pair]:
        """One image's masks or maps, the likeliest first, if most images of a folder have any."""
        for pairs in self._for_most(self._unlike):
            first = max(pairs, key=_likeliness)
            record, stem = self._seen[first.image], _stem(first.image)
            own = (n for n in self._partners(record) if stem in _stem(self._names[n]))
            rest = filter(None, (self._unlike(record, other) for other in own))
            return [first, *(pair for pair in rest if pair.image == first.image and pair != first)]
        return []

    def is_all_like(self, pair: Pair) -> bool:
        """Whether the folders that `call_for` names for a pair hold all of the files."""
        starts = tuple("".join(f"{name}/" for name in own) for own in _folders_of(pair))
        return all(name.startswith(starts) for name in self._names)

    def has_namesakes(self) -> bool:
        """Whether most files of some folder have a partner by name."""
        return any(self._for_most(lambda first, second: Pair("", "", False)))

    def shows_same_scenes(self) -> bool:
        """Whether most files of some folder have a partner that looks like them."""

        def same_scene(first: int, second: int) -> Pair | None:
            one, other, unrelated = map(
                self._looks, (first, second, (second + 1) % len(self._names))
            )
            if not (one and other and unrelated):
                return None
            own, chance = ((one.thumbnail * n.thumbnail).sum() for n in (other, unrelated))
            return Pair("", "", False) if own > max(_ALIKE, chance + 0.05) else None

        return any(self._for_most(same_scene))

    def _for_most(self, test: Callable[[int, int], Pair | None]) -> Iterator[list[Pair]]:
        """One file's pairs from each folder in which most files pass `test` with a partner."""
        telling = [name for name in self._folders if _is_telling(name)][:_MOST_SEARCHED]
        telling.sort(key=lambda name: "train" not in name.lower())
        plain = [name for name in self._folders if name not in telling][:_PLAIN_FOLDERS]
        for own in map(self._folders.__getitem__, telling + plain):
            sample, passed, failed = own[:: -(-len(own) // _FILES_EACH)], [], 0
            for record in sample:
                pairs = [pair for other in self._partners(record) if (pair := test(record, other))]
                passed += [pairs] * bool(pairs)
                if 2 * (failed := failed + (not pairs)) > len(sample):
                    break
            else:
                yield max(passed, key=lambda pairs: max(map(_likeliness, pairs)))

    def _partners(self, record: int) -> list[int]:
        """The files whose names differ from a record's only by a word before or after."""
        names, stem = self._names, _stem(self._names[record])
        shorter = re.sub(r"[-_. ][A-Za-z][A-Za-z0-9]*$", "", stem)
        shortest = re.sub(r"[-_. ][A-Za-z][A-Za-z0-9]*$", "", shorter)
        numbered = re.sub(r"^[A-Za-z]+[-_. ]?|[A-Za-z]+$", "", stem)
        near = range(max(record - _NEIGHBOURS, 0), min(record + _NEIGHBOURS + 1, len(names)))
        span = near if len(self._folders) > _MOST_SEARCHED else range(len(names))
        found: dict[int, None] = {}
        for core in dict.fromkeys([stem, shorter, shortest, numbered]):
            if core != stem and not (re.search(r"\d", core) or core == shorter):
                continue
            is_partner = re.compile(f"{_WORD_BEFORE}{re.escape(core)}{_WORD_AFTER}").fullmatch
            for other in itertools.chain(near, self._holding(core, span)):
                if other != record and is_partner(_stem(names[other])):
                    found[other] = None
            if found and core != stem:
                break
        is_telling = functools.partial(_differs_tellingly, names[record])
        # Frames of different videos share names, so a mask in a folder of the same name wins.
        own = _folder_name(names[record]), stem
        twins = [
            n
            for n in found
            if (_folder_name(names[n]), _stem(names[n])) == own
            and (is_telling(names[n]) or _differs_tellingly(names[n], names[record]))
        ]
        return sorted(twins or found, key=lambda other: not is_telling(names[other]))[:_PARTNERS]

    def _holding(self, core: str, span: range) -> Iterator[int]:
        """The records in `span` whose paths hold `core`, and not as part of a longer number."""
        text, starts = re.escape(encode(core)), self._names.starts
        pattern = re.compile(text + rb"(?<![0-9]" + text + rb")(?![0-9])")
        hits = pattern.finditer(self._names.buffer, starts[span.start], starts[span.stop])
        for hit in itertools.islice(hits, _MOST_HITS):
            yield int(starts.searchsorted(hit.start(), "right")) - 1

    def _unlike(self, first: int, second: int) -> Pair | None:
        """Two files as a pair, if one looks like a mask, a map or a target for the other."""
        looks = {self._names[record]: self._looks(record) for record in (first, second)}
        for (image, own), (other, its) in itertools.permutations(looks.items()):
            if not own or not its or abs(own.shape / its.shape - 1) > 0.02:
                break
            is_twin = image.rpartition(".")[0] == other.rpartition(".")[0]
            is_named = is_twin or _differs_tellingly(image, other)
            is_target = "gt" in _words(other.lower()) - _words(image.lower())
            if (
                (is_named and its.is_grey and not own.is_grey)
                or (is_target and (own.thumbnail * its.thumbnail).sum() > _ALIKE)
                or (its.is_flat and not own.is_flat)
                or (its.is_deep and not own.is_deep and its.is_grey)
            ):
                words = _words(other) - _words(image)
                is_mask = its.is_flat and not any(map(_MAP_WORDS.search, words))
                return Pair(image, other, is_mask)
        return None

    def _looks_of(self, record: int) -> Looks | None:
        self._seen[self._names[record]] = record
        with contextlib.suppress(DataError):
            pixels = open_image(self._files.bytes_of(record), NATIVE).pixels()
            height, width, _ = pixels.shape
            small = pixels[:: height // _SHRUNK + 1, :: width // _SHRUNK + 1, :3]
            is_grey = small.shape[2] < 3 or bool((small == small[..., :1]).all())
            values = len(np.unique(small.astype(np.float64) @ 257.0 ** np.arange(small.shape[2])))
            is_flat = values <= _MOST_VALUES or (is_grey and is_black_and_white(small[..., 0]))
            levels = cv2.resize(
                np.nan_to_num(small.mean(2)), (16, 16), interpolation=cv2.INTER_AREA
            )
            thumbnail = (levels - levels.mean()) / (16 * levels.std() or 1)
            return Looks(width / height, is_grey, is_flat, pixels.dtype != np.uint8, thumbnail)
        return None


def _likeliness(pair: Pair) -> tuple[bool, ...]:
    """A key that ranks an image's masks. Of Cityscapes' three, "labelIds" has the classes."""
    is_named, is_training = "label" in pair.other.lower(), "train" in pair.image.lower()
    return pair.is_mask, is_named, _stem(pair.image) in _stem(pair.other), is_training


def _stem(path: str) -> str:
    return posixpath.basename(path).rpartition(".")[0]


def _folder_name(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path))


def _words(path: str) -> set[str]:
    return set(re.split(r"[-_./ ]", path))


def _is_telling(word: str) -> bool:
    return says_annotations(word) or bool(_MAP_WORDS.search(word))


def _differs_tellingly(image: str, other: str) -> bool:
    """Whether `other` has a word such as "mask" or "depth", and `image` has none."""
    own, its = _words(image), _words(other)
    return any(map(_is_telling, its - own)) and not any(map(_is_telling, own - its))


def _folders_of(pair: Pair) -> list[list[str]]:
    """The two folders, as lists of names, that hold all pairs like this one in its split."""
    folders = [path.split("/")[:-1] for path in (pair.image, pair.other)]
    while all(folders) and folders[0][-1] == folders[1][-1] and not named_in(folders[0][-1]):
        folders = [own[:-1] for own in folders]
    return folders


def call_for(pair: Pair, root: Place) -> str:
    """The call of `SegmentationSource` that reads the pairs like this one, for a message."""
    folders, stems, options = _folders_of(pair), [_stem(pair.image), _stem(pair.other)], {}
    start = posixpath.commonprefix(stems)
    if not re.search(r"\d", start) and start not in stems:
        end = re.sub(r"^[^\d]*", "", posixpath.commonprefix([s[::-1] for s in stems])[::-1])
        options = {f"{n}_prefix": s.removesuffix(end) for n, s in zip(_SIDES, stems, strict=True)}
    else:
        start = start if start in stems else re.sub(r"[-_. ]?[A-Za-z]*$", "", start)
        options = {f"{n}_suffix": s[len(start) :] for n, s in zip(_SIDES, stems, strict=True)}
    if folders[0] == folders[1] and not any(options.values()):
        options = {"mask_suffix": posixpath.splitext(pair.other)[1]}
    paths = (repr(posixpath.join(root.path, *own)) for own in folders)
    given = (f"{name}={value!r}" for name, value in options.items() if value)
    return f"jd.SegmentationSource({', '.join([*paths, *given])})"
