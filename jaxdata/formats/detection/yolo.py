"""YOLO's layout: a text file for each image, with a class and a relative box on each line."""

from __future__ import annotations

import contextlib
import itertools
import posixpath
import re
from typing import Any, NamedTuple

import numpy as np
import yaml

from jaxdata.errors import ChangedError, DataError
from jaxdata.fields import Boxes
from jaxdata.fields.label import MAX_CLASSES, checked_classes, numbered_classes
from jaxdata.formats.archives import store_of
from jaxdata.formats.detection import objects
from jaxdata.formats.folder import tree
from jaxdata.formats.folder.source import refuse_heic
from jaxdata.formats.splits import Folder, Spec, Splits, checked_split, of_split
from jaxdata.formats.survey import Survey
from jaxdata.sources.file_names import IMAGE_SUFFIXES, is_image, split_in_path, split_name
from jaxdata.sources.names import Names
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.stores.files import Files
from jaxdata.system import storage
from jaxdata.system.places import Place
from jaxdata.system.texts import decode_text
from jaxdata.system.threads import parallel_map

_YAML = (".yaml", ".yml")
_CLASS_LISTS = ("classes.txt", ".names", ".labels", "labels.txt")
_MAX_YAML_BYTES, _LOOKED_AT, _READ_AT_ONCE = 1 << 22, 16, 32
_LAST_IMAGES = re.compile(r"(.*/|^)(?:jpeg)?images/", re.IGNORECASE)


class YoloSource(FormatSource):
    """Images with `boxes` and `box_labels`, from YOLO's text files.

    Boxes are given as x0, y0, x1 and y1 in pixels, and a polygon gives the box around it. An image
    without a text file has no objects, and a split without any has only images. If the YAML file
    states a `kpt_shape`, `fields=["keypoints"]` adds the keypoints.

    Example:
        >>> import jaxdata as jd
        >>> yolo = jd.YoloSource("yolo/data.yaml", max_boxes=1)
        >>> yolo.classes
        ['cat', 'dog']
        >>> yolo[0]["boxes"].tolist()  # from "1 0.5 0.5 0.5 0.5", on an image of 64x48
        [[16.0, 12.0, 48.0, 36.0]]

    Args:
        path: The `data.yaml`, or the dataset's folder.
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
        box_format: str = "cxcywh",
        relative: bool = True,
        **options: Any,
    ) -> None:
        own = Options.of(YoloSource, options, objects.LACKING)
        layout = _Layout.at(own.place(path))
        boxes = objects.box_kind(max_boxes, box_format, relative)
        self.take(_read(layout, checked_split(split), boxes, own), own)


def find(survey: Survey) -> Splits:
    """The splits of a tree, if it is in YOLO's layout."""
    has_boxes = (_starts_as_yolo(survey, texts) for texts in survey.files(".txt"))
    return splits_of(survey.root, survey) if _yaml_files(survey) or any(has_boxes) else {}


def splits_of(place: Place, survey: Survey | None = None) -> Splits:
    splits = _Layout.at(place, survey).splits
    return {s: Spec(YoloSource, (place,), {"split": s}, True) for s in splits}


def _starts_as_yolo(survey: Survey, texts: list[str]) -> bool:
    """Whether these text files hold relative boxes, and lie in labels/ or beside images."""
    folder, rows = posixpath.dirname(texts[0]), list[list[str]]()
    stems = {name.rpartition(".")[0] for name in survey.folders[folder].files if is_image(name)}
    is_apart = "labels" in folder.lower().split("/")
    own = (text for text in texts if is_apart or posixpath.basename(text)[:-4] in stems)
    with contextlib.suppress(ValueError):
        for text in itertools.islice((t for t in own if not t.endswith(_CLASS_LISTS)), _LOOKED_AT):
            data = survey.place(text).file().read((0, 1 << 16))
            rows += filter(None, map(str.split, decode_text(data).splitlines()[:4]))
        shares = [len(row) > 4 and all(-0.5 < float(n) < 1.5 for n in row[1:5]) for row in rows]
        return 2 * sum(shares) > len(rows) and all(float(row[0]).is_integer() for row in rows)
    return False


def _yaml_files(survey: Survey) -> list[str]:
    """The YAML files that name classes and splits, unlike other programs' settings."""
    found = []
    for path in itertools.chain.from_iterable(own[:_LOOKED_AT] for own in survey.files(*_YAML)):
        head = survey.place(path).file().read((0, _MAX_YAML_BYTES)).replace(b"\r", b"\n")
        keys = set(re.findall(rb"(?m)^(?:\xef\xbb\xbf)?[\s{]*[\"']?(\w+)[\"']?\s*:", head.lower()))
        is_lost = path.lower() == "data.yaml" and not head.strip()
        if is_lost or (keys & {b"names", b"nc"} and keys & {b"train", b"val", b"valid", b"test"}):
            found.append(path)
    has_texts = any(len(own) > 1 or "/" in own[0] for own in survey.files(".txt"))
    return found if has_texts and survey.image_folders else []


class _Layout(NamedTuple):
    """Where a dataset's images lie, and what its YAML file or its list of classes says."""

    root: Place
    splits: dict[str, list[str]]  # each one's folders of images, or files that list images
    settings: dict[str, Any]
    classes: list[str] | None

    @classmethod
    def at(cls, place: Place, survey: Survey | None = None) -> _Layout:
        if not place.exists():
            raise DataError("there is no such file or folder", place)
        if not place.is_folder():
            return cls._described_in(place)
        survey = survey or Survey(Folder.at(place))
        found = _yaml_files(survey)
        if len(found := [p for p in found if p.lower().endswith("data.yaml")] or found) > 1:
            raise DataError(f"each of {found} describes it. Pass one of them to jd.load", place)
        return cls._described_in(survey.place(found[0])) if found else cls._without_yaml(survey)

    @classmethod
    def _described_in(cls, file: Place) -> _Layout:
        if (file.file().stat.size or 0) > _MAX_YAML_BYTES:
            raise DataError(f"it is over the limit of {_MAX_YAML_BYTES:,} bytes", file)
        try:
            # Everything stays text, or the classes "no" and "on" would be booleans.
            content = yaml.load(file.text(), yaml.BaseLoader)
            settings = {key.lower(): value for key, value in content.items()}
        except (yaml.YAMLError, RecursionError, AttributeError) as error:
            raise DataError(f"this is not YAML with keys and values ({error})", file) from None
        splits = {}
        for key, value in settings.items():
            if (split := split_name(key)) and value and value not in ("null", "~"):
                entries = value if isinstance(value, list) else [value]
                found = [_under(file.parent, settings.get("path"), entry) for entry in entries]
                if None in found and split != "test":  # exports name a test split that they lack
                    raise DataError(f"its {key} images are not at {value!r:.200}", file)
                splits[split] = [path for path in found if path is not None]
        if splits.get("val") == splits.get("train"):  # there is no validation set
            splits.pop("val", None)
        splits = {split: own for split, own in splits.items() if own}
        return cls(file.parent, splits, settings, _names(settings, file))

    @classmethod
    def _without_yaml(cls, survey: Survey) -> _Layout:
        splits: dict[str, list[str]] = {}
        for own in survey.files(".txt"):
            for path in own if len(own) < _LOOKED_AT else ():
                if split := split_name(posixpath.basename(path)[:-4]):
                    splits.setdefault(split, []).append(path)
        for path in [] if splits else survey.image_folders:
            parts = path.split("/")
            depth = next((n + 1 for n in range(len(parts)) if split_in_path(parts[n])), 0)
            own = splits.setdefault(split_in_path(path) or "train", [])
            if (top := "/".join(parts[:depth])) not in own:
                own.append(top)
        if "" in splits.get("train", ()) and splits != {"train": [""]}:
            splits["train"].remove("")  # pictures beside the splits belong to a README
        lists = [path for own in survey.files(*_CLASS_LISTS) for path in own][:1]
        names = [line.strip() for path in lists for line in survey.place(path).text().splitlines()]
        splits = {split: own for split, own in splits.items() if own}
        return cls(survey.root, splits, {}, checked_classes(filter(None, names)) or None)


def _under(root: Place, base: Any, entry: Any) -> str | None:
    """An entry's path from `root`: its longest ending there, as it may be another machine's."""
    base, entry = (
        text.replace("\\", "/") if isinstance(text, str) else "" for text in (base, entry)
    )
    parts = [p for p in posixpath.join(base, entry).split("/") if p not in ("", ".")]
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    inside = [ending for ending in endings if ".." not in ending.split("/")]
    elsewhere = [posixpath.join(base, entry)] if root.is_on_disk and entry else []
    found = next((path for path in inside + elsewhere if (root / path).exists()), None)
    return "" if entry in (".", "./") and found is None else found


def _names(settings: dict[str, Any], file: Place) -> list[str] | None:
    names, count = settings.get("names"), str(settings.get("nc", ""))
    if isinstance(names, dict) and all(map(str.isdecimal, names)):
        by_number = {int(number): name for number, name in names.items()}
        total = min(max(by_number, default=-1) + 1, MAX_CLASSES)
        names = [by_number.get(number, str(number)) for number in range(total)]
    if not names:
        return numbered_classes(min(int(count), MAX_CLASSES)) if count.isdecimal() else None
    if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
        raise DataError("each class needs a name: in a list, or in a dict by its number", file)
    if count.isdecimal() and int(count) != len(names):
        raise DataError(f"it has {len(names)} names, and nc is {count}", file)
    return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names)]


def _images(layout: _Layout, split: str, options: Options) -> Files:
    names, root = [], layout.root
    for path in of_split(layout.splits, split, root):
        if (place := root / path if path else root).is_folder():
            found = tree.scan(place, IMAGE_SUFFIXES, options.disk([root])).files.names
            names += [posixpath.join(path, name) for name in found]
            continue
        lines = [line.strip().replace("\\", "/") for line in place.text().splitlines()]
        lines, folder = list(filter(None, lines)), posixpath.dirname(path)
        first = next(filter(None, (_under(root, folder, line) for line in lines[:_LOOKED_AT])), "")
        here = next((line for line in lines if line.endswith(posixpath.basename(first))), "")
        shared = posixpath.commonprefix([first[::-1], here[::-1]])[::-1]
        start, there = first.removesuffix(shared), here.removesuffix(shared)
        names += [start + line.removeprefix(there) for line in lines]
    if not names:
        raise DataError(f"its {split} split has no images", root)
    refuse_heic(files := Files.named(root, Names.of(dict.fromkeys(names))))
    return files


def _text_files(images: Files) -> Files:
    """Each image's text file: in labels/ in place of the last images/, or else beside it."""
    beside = [f"{name.rpartition('.')[0]}.txt" for name in images.names]
    for folder in "labels", "Labels":
        paths = (_LAST_IMAGES.sub(rf"\g<1>{folder}/", name, 1) for name in beside)
        apart = (
            p if p != own else posixpath.join(folder, p)
            for p, own in zip(paths, beside, strict=True)
        )
        found = Files.named(images.root, Names.of(apart))
        if found.absent is None or not found.absent.all():
            return found
    return Files.named(images.root, Names.of(beside))


def _read(layout: _Layout, split: str, boxes: Boxes, options: Options) -> Inventory:
    wants_points, found = objects.own_fields(options, ["keypoints"]), objects.Objects()
    images, points = _images(layout, split, options), _points_shape(layout, bool(wants_points))
    texts, own_classes = _text_files(images), layout.classes or options.classes
    if texts.absent is not None and texts.absent.all():
        if split == "train":
            raise DataError(f"no image has a text file, such as {texts.names[0]}", layout.root)
        return Inventory(store_of(images), [layout.root], images.names)

    def rows_of(record: int) -> list[list[float]] | str:
        try:
            is_empty = texts.absent is not None and texts.absent[record]
            return (
                [] if is_empty else _rows(decode_text(texts.bytes_of(record)), points, own_classes)
            )
        except ChangedError:
            raise
        except DataError as error:
            return f"{texts.names[record]}: {error.cause}"

    records, keypoints = range(images.count), []
    read = (
        map(rows_of, records) if texts.is_local else parallel_map(rows_of, records, _READ_AT_ONCE)
    )
    for record, rows in enumerate(read):
        if isinstance(rows, str):
            found.faults[record] = rows
            continue
        for label, *numbers in rows:
            found.add(record, numbers[:4], int(label))
            keypoints.append(np.reshape(numbers[4:], points))
    if wants_points:
        order = list(map(int, layout.settings.get("flip_idx") or ()))
        kind = objects.points_kind(points[0], [(a, b) for a, b in enumerate(order) if a < b])
        found.more["keypoints"] = kind.changed(relative=boxes.relative), keypoints
    classes = (
        own_classes or options.borrowed() or numbered_classes(max(found.labels, default=-1) + 1)
    )
    if options.classes and layout.classes:
        used = [layout.classes[label] for label in set(found.labels)]
        places = objects.numbered(used, classes := options.classes, layout.root)
        found.labels = [places[layout.classes[label]] for label in found.labels]
    elif max(found.labels, default=0) >= len(classes):
        classes = numbered_classes(max(found.labels) + 1)
    return objects.with_boxes(images, found, boxes, classes, [layout.root])


def _points_shape(layout: _Layout, is_needed: bool) -> tuple[int, int]:
    shape = layout.settings.get("kpt_shape") or ["0", "3"]
    if not (isinstance(shape, list) and shape[1:] in (["2"], ["3"]) and str(shape[0]).isdecimal()):
        raise DataError("its kpt_shape must be a count of points, and 2 or 3", layout.root)
    if is_needed and shape[0] == "0":
        raise DataError("it has no keypoints, or no YAML file with their kpt_shape", layout.root)
    return int(shape[0]), int(shape[1])


def _rows(text: str, points: tuple[int, int], classes: list[str] | None) -> list[list[float]]:
    """The class, the box and any keypoints on each line of a text file."""
    rows, limit = [], len(classes) if classes else MAX_CLASSES
    for line, words in enumerate(map(str.split, text.splitlines()), 1):
        if not words:
            continue
        try:
            label, *numbers = map(float, words)
        except ValueError:
            raise DataError(f"line {line} is not numbers with spaces between them") from None
        if not (label.is_integer() and 0 <= label < limit):
            raise DataError(f"line {line} has the class {words[0]}, and there are {limit:,}")
        if not points[0] and len(numbers) >= 6 and not len(numbers) % 2:
            low, high = (end(np.reshape(numbers, (-1, 2)), 0) for end in (np.min, np.max))
            if high.max() > 1.5:
                raise DataError(f"line {line} is no polygon. For keypoints, state their kpt_shape")
            numbers = [*(low + high) / 2, *high - low]
        if len(numbers) != 4 + points[0] * points[1]:
            raise DataError(f"line {line} has {len(words)} numbers, and is no class with a box")
        rows.append([label, *numbers])
    return rows
