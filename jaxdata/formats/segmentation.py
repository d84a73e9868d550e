"""A folder of images beside a folder of their masks."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Segmentation
from jaxdata.fields.segmentation import Colors
from jaxdata.formats.archives import store_of
from jaxdata.formats.folder import tree
from jaxdata.formats.folder.classes import left_out
from jaxdata.formats.folder.source import FolderSource, refuse_heic
from jaxdata.formats.splits import Folder, Spec, Splits, image_sets, of_split
from jaxdata.formats.survey import Survey
from jaxdata.sources.base import Source
from jaxdata.sources.columns import InFiles, Settled
from jaxdata.sources.file_names import IMAGE_SUFFIXES, is_image, says_images, split_name
from jaxdata.sources.join import join
from jaxdata.sources.names import Names
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.stores.files import Files
from jaxdata.system import checks, storage
from jaxdata.system.places import Place
from jaxdata.system.texts import canonical

_AFFIXES = ("image_prefix", "mask_prefix", "image_suffix", "mask_suffix")
OPTIONS = ("ignore", "colors", "binary", "skip_unpaired", *_AFFIXES)

_KEY = "segmentation"
# Not "annotations" or "labels", which as often hold boxes or classes.
_MASKS = re.compile(r"masks?|segmentation(s|class)?", re.IGNORECASE)


class SegmentationSource(FormatSource):
    """Images with their masks, in the field `segmentation`.

    An image and its mask have the same path in their folders, but for the extension and any prefix
    or suffix that is given. `classes` names the masks' values in order, and any other value but
    `ignore` is then an error. For masks in colour, it may be a dict from those names to (r, g, b).

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> source = jd.SegmentationSource("roads/images", "roads/masks", mask_suffix="_mask")
        >>> example = source[0]
        >>> example["image"].shape, example["segmentation"].shape
        ((48, 64, 3), (48, 64))
        >>> np.unique(example["segmentation"]).tolist()
        [0, 1, 2]

    Args:
        images: The folder of the images.
        masks: The folder of their masks, which are grey, or have a palette.
        split: Takes only the images in that list of `ImageSets/Segmentation`, beside the images.
        ignore: The value of pixels that have no class. Padding and warps add more of them.
        colors: For masks in colour: each class's (r, g, b), or a dict from those to values.
        binary: Whether black and white are the classes 0 and 1; see `fields.Segmentation`.
        image_prefix: What starts each image's name, and not its mask's.
        mask_prefix: What starts each mask's name, as "mask_" in "mask_7.png".
        image_suffix: What ends each image's name, and not its mask's. It may hold the extension.
        mask_suffix: What ends each mask's name, as "_mask" in "7_mask.png".
        skip_unpaired: Leaves out the images without a mask, which are otherwise an error.
        **options: Those of every source, but for the columns and labels; see `jd.load`.
    """

    def __init__(
        self,
        images: storage.PathLike | Place,
        masks: storage.PathLike | Place,
        *,
        split: str | None = None,
        ignore: int = 255,
        colors: Colors | None = None,
        binary: bool | None = None,
        image_prefix: str = "",
        mask_prefix: str = "",
        image_suffix: str = "",
        mask_suffix: str = "",
        skip_unpaired: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(classes := options.get("classes"), Mapping):
            if colors is not None:
                raise ValueError("give the colours in classes= or in colors=, not in both")
            colors = list(classes.values())
        own = Options.of(
            SegmentationSource, options, ("label_column", "first_label", "image_column")
        )
        count = len(own.classes or ()) or None
        field = Segmentation(_KEY, ignore, colors=colors, class_count=count, binary=binary)
        places = [own.place(images), own.place(masks)]
        sides = [
            _Side(places[0], image_prefix, image_suffix),
            _Side(places[1], mask_prefix, mask_suffix),
        ]
        lists = image_sets(places[0].parent, "Segmentation") if split else {}
        listed = of_split(lists, split_name(split) or split, places[0]) if split else None
        pictures, files, unpaired = _pairs(
            sides, listed, checks.flag("skip_unpaired", skip_unpaired), own
        )
        beside = places[0].parent.listing().files if says_images(places[0].name) else []
        notes = [name for name in beside if name.lower().endswith((".json", ".xml", ".csv"))]
        unpaired += left_out("files beside them that are not read", notes)
        held: Settled = {_KEY: (field, InFiles(field, files))}
        found = Inventory(store_of(pictures), places, pictures.names, held=held, left_out=unpaired)
        found.former = "jd.SegmentationSource, without a split" if split else None
        self.take(found, own)


def find(survey: Survey, is_forced: bool = False) -> Splits:
    """The splits of a tree with images/ beside masks/. Splits may hold the two, or lie in them."""
    if (pair := _pair(survey.top)) is None:
        places = survey.top.split_places()
        pairs: dict[str, Any] = {s: _pair(Folder.at(at)) or (at, None) for s, at in places.items()}
    elif listed := image_sets(survey.root, "Segmentation"):
        return {s: Spec(SegmentationSource, pair, {"split": s}) for s in listed}
    else:
        images, masks = (Folder.at(place).split_places() for place in pair)
        pairs = {name: (place, masks.get(name)) for name, place in images.items()}
        pairs = pairs if "train" in images and "train" in masks else {"train": pair}
    if "train" not in pairs or pairs["train"][1] is None:
        return {}
    if not is_forced:
        _refuse_rival_masks(*pairs["train"])
    return {name: Spec(_open_pair, pair) for name, pair in pairs.items()}


def _pair(folder: Folder) -> tuple[Place, Place] | None:
    """The folders of images and of masks in a folder, if it has just one of each."""
    images, masks = (list(filter(says, folder.folders)) for says in (says_images, _MASKS.fullmatch))
    # Exports of boxes alone still make the folders for masks.
    is_pair = len(images) == len(masks) == 1 and any((folder.place / masks[0]).listing()[:2])
    return (folder.place / images[0], folder.place / masks[0]) if is_pair else None


def _refuse_rival_masks(images: Place, masks: Place) -> None:
    """Refuses a second folder that may be the masks. DRIVE's mask/ has only the field of view."""
    if images.parent.path != masks.parent.path:
        return

    @functools.cache
    def count(name: str) -> int:
        return sum(map(is_image, (masks.parent / name).listing().files))

    for name in masks.parent.listing().folders:
        is_known = name in (images.name, masks.name) or name.lower() == "segmentationobject"
        if not is_known and count(name) == count(masks.name) > 0:
            calls = (
                f"jd.SegmentationSource({images.path!r}, {own.path!r})"
                for own in (masks, masks.parent / name)
            )
            raise DataError(
                f"{masks.name}/ and {name}/ both have a file for each image. For the one that has "
                f"the classes, use {' or '.join(calls)}",
                masks.parent,
            )


def _open_pair(images: Place, masks: Place | None, /, **options: Any) -> Source:
    if masks is not None:
        return SegmentationSource(images, masks, **options)
    own = {name: value for name, value in options.items() if name not in (*OPTIONS, "classes")}
    return FolderSource(images, labeled=False, **own)  # as in many test splits


class _Side(NamedTuple):
    """The images or the masks: where they are, and what only their names start and end with."""

    folder: Place
    prefix: str
    suffix: str

    def stem(self, name: str) -> str | None:
        """The lower-case name that a file shares with its partner, or None without the affixes."""
        prefix, suffix = (canonical(text).lower() for text in self[1:])
        folder, slash, base = canonical(name).lower().rpartition("/")
        stem = base if suffix.endswith(IMAGE_SUFFIXES) else base.rpartition(".")[0]
        fits = stem.startswith(prefix) and stem.endswith(suffix)
        return folder + slash + stem.removeprefix(prefix).removesuffix(suffix) if fits else None

    def files(self, options: Options) -> Files:
        found = tree.scan(self.folder, IMAGE_SUFFIXES, options.disk([self.folder])).files
        if not found.count:
            raise DataError("there are no images that can be read in this folder", self.folder)
        refuse_heic(found)
        return found.take(np.flatnonzero([self.stem(name) is not None for name in found.names]))

    def stems(self, files: Files) -> Names:
        first: dict[str, str] = {}
        for name in files.names:
            if (other := first.setdefault(self.stem(name) or "", name)) != name:
                raise DataError(
                    f"{other} and {name} have one stem, so neither can be paired", files.root
                )
        return Names.of(first)


def _pairs(
    sides: list[_Side], listed: list[str] | None, skip_unpaired: bool, options: Options
) -> tuple[Files, Files, list[str]]:
    """The images, their masks, and what is left out. Only the `listed` stems are examples."""
    places = [side.folder for side in sides]
    if places[0].path == places[1].path and sides[0][1:] == sides[1][1:]:
        raise ValueError("images and masks in one folder need a mask_suffix= to tell them apart")
    found = [side.files(options) for side in sides]
    # A file that fits both sides belongs to the one with the deeper folder or the longer affixes.
    closeness = [(len(side.folder.path), len(side.prefix + side.suffix)) for side in sides]
    wider = int(closeness[1] <= closeness[0])
    taken = {f"{places[1 - wider]}/{name}" for name in found[1 - wider].names}
    is_own = [f"{places[wider]}/{name}" not in taken for name in found[wider].names]
    found[wider] = found[wider].take(np.flatnonzero(is_own))
    if listed is not None:
        wanted = {canonical(name).lower() for name in listed}
        found = [
            f.take(np.flatnonzero([s.stem(n) in wanted for n in f.names]))
            for s, f in zip(sides, found, strict=True)
        ]
        if absent := sorted(wanted - set(sides[0].stems(found[0]))) * (not skip_unpaired):
            raise DataError(
                f"it lacks the listed image {absent[0]}; pass skip_unpaired=True", places[0]
            )
    (images, masks), stems = found, list(map(_Side.stems, sides, found))
    paired = np.flatnonzero((numbers := join(*stems)) >= 0)
    spare = np.setdiff1d(np.arange(masks.count), numbers)
    if len(paired) < images.count and not (skip_unpaired and len(paired)):
        others = dict(zip(stems[1].take(spare), masks.names.take(spare), strict=True))
        raise _without_masks(images, masks.root, np.flatnonzero(numbers < 0), stems[0], others)
    if not len(paired):
        raise DataError(f"no image's name is {sides[0].prefix}*{sides[0].suffix}", images.root)
    unpaired = left_out("masks without an image", masks.names.take(spare))
    unpaired += left_out("images without a mask", images.names.take(np.flatnonzero(numbers < 0)))
    return images.take(paired), masks.take(numbers[paired]), unpaired


def _without_masks(
    images: Files, masks: Place, lacking: Any, stems: Names, spare: dict[str, str]
) -> DataError:
    """The error for the images `lacking` a mask. `spare` has the unused masks, by their stems."""
    stem, advice = stems[lacking[0]], "To leave them out, pass skip_unpaired=True"
    if len(lacking) == images.count:
        advice = f"Each needs one at the same path, and the masks are {[*spare.values()][:3]}"
    for other, mask in spare.items():
        if other.startswith(stem) and not other[len(stem)].isdecimal():
            suffix = mask.rpartition(".")[0][len(stem) :]
            advice = f"If that is {mask}, pass mask_suffix={suffix!r}"
            break
    others = f", like {len(lacking) - 1:,} other images" * (len(lacking) > 1)
    return DataError(
        f"it has no mask in {masks}{others}. {advice}. Pass {images.root.as_argument} to "
        "jd.load for the images alone",
        images.locate(lacking[0]),
    )
