"""Pascal VOC's layout: an XML file for each image."""

from __future__ import annotations

import collections
import functools
import posixpath
import re
from typing import Any, NamedTuple

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from jaxdata.errors import ChangedError, DataError
from jaxdata.fields import Boxes
from jaxdata.fields.label import checked_classes
from jaxdata.formats.archives import store_of
from jaxdata.formats.detection import objects
from jaxdata.formats.folder import tree
from jaxdata.formats.folder.source import refuse_heic
from jaxdata.formats.splits import (
    Folder,
    Spec,
    Splits,
    checked_split,
    image_sets,
    of_split,
    training_twin,
)
from jaxdata.formats.survey import Survey
from jaxdata.sources.file_names import IMAGE_SUFFIXES, says_annotations, split_in_path
from jaxdata.sources.names import Names
from jaxdata.sources.opening import Borrowed, FormatSource, Inventory, Options
from jaxdata.sources.stores.files import Files
from jaxdata.system import storage
from jaxdata.system.places import Place
from jaxdata.system.texts import canonical
from jaxdata.system.threads import parallel_map

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_MAX_BYTES, _LOOKED_AT, _READ_AT_ONCE = 1 << 24, 8, 32

_Pairs = list[tuple[str | None, str | None]]  # an image and its XML file; one may be missing


class VocSource(FormatSource):
    """Images with `boxes` and `box_labels`, from Pascal VOC's XML files.

    Corners stay as they are stored, and difficult objects are kept. The splits come from
    `ImageSets/Main`, or else from the folders' names. The classes come from `labelmap.txt`, or else
    are the sorted names of training's objects. A split without any XML file has only images.

    Example:
        >>> import jaxdata as jd
        >>> voc = jd.VocSource("voc", split="val", max_boxes=1)
        >>> voc.classes  # training's
        ['cat', 'dog']
        >>> voc[0]["boxes"].tolist(), voc[0]["box_labels"].tolist()
        ([[16.0, 12.0, 48.0, 36.0]], [1])

    Args:
        path: The dataset's folder.
        split: "train", "val" or "test".
        max_boxes: The rows of `boxes`. An image with more boxes is an error.
        box_format: How the files store boxes; see `fields.Boxes`.
        relative: Whether they store them as shares of the image's width and height.
        **options: The options of every source, except those for columns; see `jd.load`.
    """

    def __init__(
        self,
        path: storage.PathLike | Place,
        *,
        split: str = "train",
        max_boxes: int = 100,
        box_format: str = "xyxy",
        relative: bool = False,
        **options: Any,
    ) -> None:
        own = Options.of(VocSource, options, objects.LACKING)
        boxes, root = objects.box_kind(max_boxes, box_format, relative), own.place(path)
        self.take(_read(root, checked_split(split), boxes, own), own)


def find(survey: Survey, options: Options) -> Splits:
    """The splits of a tree, if it is in VOC's layout."""
    return splits_of(survey.root, options) if _has_xml_boxes(survey) else {}


def _has_xml_boxes(survey: Survey) -> bool:
    def is_voc(path: str) -> bool:
        head = survey.place(path).file().read((0, 1 << 16)).replace(b"\0", b"").lower()
        return b"<annotation" in head and b"<bndbox" in head

    paths = (path for own in survey.files(".xml") for path in own[:_LOOKED_AT])
    return bool(survey.image_folders) and any(map(is_voc, paths))


def splits_of(root: Place, options: Options) -> Splits:
    splits, shared = _splits(root, options), {}
    if len(splits) == 1 and (train := training_twin(root)):
        shared["classes"] = Borrowed(functools.partial(_classes_in, train, options))
    return {split: Spec(VocSource, (root,), {"split": split, **shared}) for split in splits}


def _classes_in(root: Place, options: Options) -> list[str] | None:
    """The classes of another folder's training split, if that folder is in VOC's layout."""
    if not _has_xml_boxes(Survey(Folder.at(root))):
        return None
    pairs = _splits(root, options).get("train", [])
    return _label_map(root) or _sorted_names(_annotations(root, pairs))


def _sorted_names(annotations: list[_Annotation]) -> list[str]:
    return sorted({name for one in annotations for name in one.names})


def _stem(path: str) -> str:
    return re.sub(r"(\.(jpe?g|png|bmp))?\.\w+$", "", canonical(posixpath.basename(path)).casefold())


def _splits(root: Place, options: Options) -> dict[str, _Pairs]:
    """Each split's images, paired with their XML files."""
    found, pairs = tree.scan(root, IMAGE_SUFFIXES, options.disk([root])), _Pairs()
    images = collections.defaultdict(list)
    for name in found.files.names:
        images[_stem(name)].append(name)
    for xml in (name for name in found.others if name.lower().endswith(".xml")):
        pairs.append((_image_of(xml, images.get(_stem(xml), []), root), xml))
    # Only the folders of annotated images, and those of other splits, hold examples.
    taken = {image for image, _ in pairs if image}
    folders = set(map(posixpath.dirname, taken))
    splits = {split_in_path(folder) for folder in folders}
    for name in found.files.names:
        folder = posixpath.dirname(name)
        is_example = folder in folders or split_in_path(folder) not in {None, *splits}
        if is_example and name not in taken:
            pairs.append((name, None))
    if not taken:
        raise DataError("it has no XML files with the names of its images", root)
    pairs.sort(key=lambda pair: canonical(pair[0] or pair[1] or ""))
    return _listed(root, pairs) or _by_folders(pairs)


def _image_of(xml: str, images: list[str], root: Place) -> str | None:
    """The image of an XML file: of the `images` with its name, the nearest that is no mask."""

    def likeness(image: str) -> tuple[bool, int]:
        own, others = (set(path.split("/")[:-1]) for path in (image, xml))
        return not any(map(says_annotations, own - others)), len(own & others) - len(own - others)

    best = [image for image in images if likeness(image) == max(map(likeness, images))]
    if len(best) > 1:
        raise DataError(f"each of {best} could be the image of {xml}", root)
    return best[0] if best else None


def _listed(root: Place, pairs: _Pairs) -> dict[str, _Pairs]:
    """The splits that `ImageSets/Main` lists, if the tree has that folder."""
    paths = Survey(Folder.at(root)).folders
    tops = [path for path, folder in paths.items() if "imagesets" in map(str.lower, folder.folders)]
    if len(tops) > 1:
        raise DataError(f"each of {tops} has splits of its own. Pass one of them", root)
    by_stem = {_stem(image or xml or ""): (image, xml) for image, xml in pairs}
    lists = image_sets(paths[tops[0]].place, "Main") if tops else {}
    if lists and len(by_stem) < len(pairs):
        raise DataError("several of its images share a name, so ImageSets cannot tell them", root)
    return {
        split: [by_stem.get(_stem(f"{name}.xml"), (f"{name}.jpg", None)) for name in names]
        for split, names in lists.items()
    }


def _by_folders(pairs: _Pairs) -> dict[str, _Pairs]:
    found = collections.defaultdict(list)
    for image, xml in pairs:
        folders = (posixpath.dirname(path) for path in (image, xml) if path)
        found[next(filter(None, map(split_in_path, folders)), "train")].append((image, xml))
    return dict(found)


class _Annotation(NamedTuple):
    size: tuple[int, int] = (0, 0)
    names: tuple[str, ...] = ()
    boxes: tuple[list[float], ...] = ()
    fault: str | None = None


def _parsed(data: bytes) -> _Annotation:
    if len(data) > _MAX_BYTES:
        raise ValueError(f"it is over the limit of {_MAX_BYTES:,} bytes")
    for element in (top := ElementTree.fromstring(data.lstrip(b"\r\n\t "))).iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if top.tag != "annotation":
        raise ValueError(f"it starts with <{top.tag}>")
    found = top.findall("object") + top.findall("objects/object")
    names = tuple(canonical((one.findtext("name") or "").strip()) for one in found)
    corners = [[one.findtext(f"bndbox/{corner}") for corner in _CORNERS] for one in found]
    if not all(names) or not all(map(all, corners)):
        raise ValueError("an object lacks its name or a corner of its box")
    height, width = (int(float(top.findtext(f"size/{side}") or 0)) for side in ("height", "width"))
    return _Annotation((height, width), names, tuple([*map(float, own)] for own in corners))


def _annotations(root: Place, pairs: _Pairs) -> list[_Annotation]:
    # Datumaro writes a labelmap.txt, and no XML for an image without objects.
    omits_empty = (root / "labelmap.txt").exists()

    def read(xml: str | None) -> _Annotation:
        if xml is None:
            return _Annotation(fault=None if omits_empty else "it has no XML file")
        try:
            return _parsed((root / xml).read())
        except ChangedError:
            raise
        except (
            ElementTree.ParseError,
            DefusedXmlException,
            ValueError,
            OverflowError,
            LookupError,
        ) as error:
            return _Annotation(fault=f"{xml} is no VOC annotation ({error})")

    names = [xml for _, xml in pairs]
    return list(map(read, names) if root.is_on_disk else parallel_map(read, names, _READ_AT_ONCE))


def _label_map(root: Place) -> list[str] | None:
    """The classes that CVAT and Datumaro list, as in `cat:0,128,0::`."""
    lines = (root / "labelmap.txt").text().splitlines() if (root / "labelmap.txt").exists() else []
    names = (line.partition(":")[0].strip() for line in lines if not line.startswith("#"))
    return checked_classes(name for name in names if name not in ("", "background")) or None


def _read(root: Place, split: str, boxes: Boxes, options: Options) -> Inventory:
    pairs = of_split(splits := _splits(root, options), split, root)
    names = Names.of(image or f"{(xml or '')[:-4]}.jpg" for image, xml in pairs)
    refuse_heic(files := Files.named(root, names))
    if split != "train" and not any(xml for _, xml in pairs):
        return Inventory(store_of(files), [root], files.names)
    annotations, found = _annotations(root, pairs), objects.Objects()
    classes = options.known_classes() or _label_map(root)
    if classes is None:
        is_own = split == "train" or "train" not in splits
        training = annotations if is_own else _annotations(root, splits["train"])
        classes = _sorted_names(training)
    numbers = objects.numbered([name for one in annotations for name in one.names], classes, root)
    for record, one in enumerate(annotations):
        if one.fault:
            found.faults[record] = one.fault
        for name, box in zip(one.names, one.boxes, strict=True):
            found.add(record, box, numbers[name])
    sizes = np.array([one.size for one in annotations], np.int64)
    return objects.with_boxes(files, found, boxes, classes, [root], sizes)
