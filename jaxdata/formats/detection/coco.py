"""The source for COCO files, and the conversion of predictions to COCO's results."""

from __future__ import annotations

import collections
import functools
import json
import re
import urllib.parse
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError
from jaxdata.fields import Array, Boxes, Json
from jaxdata.fields.box_masks import BoxMasks
from jaxdata.fields.to_original import ToOriginal
from jaxdata.formats.archives import store_of
from jaxdata.formats.detection import coco_files, objects
from jaxdata.formats.folder.source import FolderSource, refuse_heic
from jaxdata.formats.splits import Spec, Splits, training_twin
from jaxdata.formats.survey import Survey
from jaxdata.imaging import outlines
from jaxdata.sources.columns import json_column
from jaxdata.sources.join import normal_paths
from jaxdata.sources.names import Names
from jaxdata.sources.opening import Borrowed, FormatSource, Inventory, Options
from jaxdata.sources.stores.files import Files
from jaxdata.system import checks, storage
from jaxdata.system.places import Place
from jaxdata.system.texts import canonical

FIELDS = ("keypoints", "box_masks", "captions")


class CocoSource(FormatSource):
    """The images of a COCO file, with `boxes` and `box_labels` in the file's order.

    Boxes are x0, y0, x1 and y1 in pixels, on the image as `exif` turns it. Crowds are left out.
    Labels count from 0 in the order of the categories' ids, or of `classes`, and are padded with
    -1. `fields=` may add "keypoints" and "box_masks", which have a row for each box. A file of
    captions gives the field "captions" in place of boxes.

    Example:
        >>> import jaxdata as jd
        >>> coco = jd.CocoSource("coco/annotations/instances_train.json", max_boxes=2)
        >>> coco.classes
        ['car', 'toothbrush']
        >>> coco[2]["boxes"].tolist(), coco[2]["box_labels"].tolist()
        ([[0.0, 0.0, 4.0, 4.0], [0.0, 0.0, 0.0, 0.0]], [0, -1])

    Args:
        annotations: The JSON file.
        root: The folder that its `file_name`s start from. By default, the usual places are tried.
        max_boxes: The rows of `boxes`. An image with more boxes is an error.
        evaluation: Adds `image_number` and `to_original` as fields, so that a pack keeps them for
            `results`. Without a pack, the loader's `geometry=True` adds them too.
        box_format: How the file stores boxes; see `fields.Boxes`.
        relative: Whether it stores them as shares of the image's width and height.
        **options: The options of every source, except those for columns; see `jd.load`.
    """

    def __init__(
        self,
        annotations: storage.PathLike | Place,
        root: storage.PathLike | None = None,
        *,
        max_boxes: int = 100,
        evaluation: bool = False,
        box_format: str = "xywh",
        relative: bool = False,
        **options: Any,
    ) -> None:
        own = Options.of(CocoSource, options, objects.LACKING)
        boxes, file = objects.box_kind(max_boxes, box_format, relative), own.place(annotations)
        try:
            coco = _Coco(file, objects.own_fields(own, FIELDS))
            found = coco.inventory(own.place(root) if root else None, boxes, own.known_classes())
        except DataError as error:
            raise error.at(file) from None
        except KeyError as error:
            raise DataError(f"these are not COCO's boxes: a {error} is missing", file) from None
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise DataError(f"these are not COCO's boxes ({error})", file) from None
        self._image_ids, self._sizes = [image["id"] for image in coco.images], coco.sizes
        self._category_ids = list(map(coco.ids_by_name.get, found.classes or ()))
        files_and_ids = ascii([(image["id"], _file_name(image)) for image in coco.images])
        self.image_numbers = numbers = np.arange(len(coco.images), dtype=np.int32)
        self.coco_checksum = zlib.crc32(files_and_ids.encode()) >> 1
        if checks.flag("evaluation", evaluation):
            unmoved = np.tile(np.eye(2, 3, dtype=np.float32), (len(numbers), 1, 1))
            found.held["image_number"] = Array("image_number").shaped((), np.int32), numbers
            found.held["to_original"] = ToOriginal("to_original"), unmoved
        self.take(found, own)

    def results(
        self,
        batch: Mapping[str, Any],
        boxes: npt.ArrayLike,
        labels: npt.ArrayLike,
        scores: npt.ArrayLike,
    ) -> list[dict[str, Any]]:
        """Returns a batch's predictions as `pycocotools.coco.COCO.loadRes` takes them.

        Boxes are mapped back to the original images, and get the file's own ids. Masked rows are
        left out, and so are predictions whose label is negative or is no category of this file.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> from jaxdata import ops
            >>> coco = jd.load("coco/annotations/instances_train.json")
            >>> batch = jd.Loader(coco, [ops.RandomFlip(1)], batch_size=8, geometry=True)[0]
            >>> boxes, labels = batch["boxes"], batch["box_labels"]  # in place of a model's
            >>> coco.results(batch, boxes, labels, np.ones(labels.shape))[0]
            {'image_id': 5, 'category_id': 90, 'bbox': [1.0, 2.0, 10.0, 8.0], 'score': 1.0}

        Args:
            batch: A batch of this source or of any subset or split of it, with `geometry=True`.
                A pack's batch needs a source that was packed with `evaluation=True`.
            boxes: (rows, n, 4): x0, y0, x1 and y1 in the pixels of the batch's `image`.
            labels: (rows, n), numbered as `box_labels` are.
            scores: (rows, n).
        """
        if "source" in batch:
            raise ValueError("results needs a batch of this source alone, and not of a mixture")
        # The batch's `index` cannot stand in, since it may be that of a subset or a pack.
        if "image_number" not in batch or "to_original" not in batch:
            raise ValueError(
                "results needs the batch's image_number and to_original. Give the loader "
                "geometry=True, or for a pack, open the source with evaluation=True and pack "
                "that. For a named view, set to_original in the batch to that view's own"
            )
        back = np.asarray(batch["to_original"], float)
        numbers, labels = np.asarray(batch["image_number"]), np.asarray(labels)
        boxes, scores = np.asarray(boxes, float), np.asarray(scores, float)
        shape = (len(numbers), *labels.shape[1:2])
        if (boxes.shape, labels.shape, scores.shape, back.ndim) != ((*shape, 4), shape, shape, 3):
            raise ValueError(
                f"for {shape[0]} images, boxes must be (rows, n, 4), and labels and scores "
                f"(rows, n): not {boxes.shape}, {labels.shape} and {scores.shape}"
            )
        is_other = (
            np.asarray(batch.get("coco_checksum", self.coco_checksum)) != self.coco_checksum
        ).any()
        if is_other or numbers.max(initial=0) >= len(self._image_ids):
            raise ValueError("this batch is from another COCO file; call that source's results")
        if labels.dtype.kind not in "iu" or labels.max(initial=0) >= len(self._category_ids):
            raise ValueError(f"labels must be integers below {len(self._category_ids)}")
        points = np.einsum("rij,rncj->rnci", back[..., :2], outlines.corners(boxes))
        original = outlines.bounds(points + back[:, None, None, :, 2])
        sides = np.tile(self._sizes[numbers][:, None, ::-1], 2)
        original = original.clip(0, np.where(sides, sides, np.inf))
        original[..., 2:] -= original[..., :2]
        return [
            {
                "image_id": self._image_ids[numbers[row]],
                "category_id": self._category_ids[labels[row, n]],
                "bbox": original[row, n].tolist(),
                "score": float(scores[row, n]),
            }
            for row, n in np.argwhere((labels >= 0) & np.asarray(batch["mask"])[:, None])
            if self._category_ids[labels[row, n]] is not None
        ]


def find(survey: Survey, fields: Collection[str]) -> Splits:
    """The splits of a tree that has COCO files. A split without one has only images."""
    files = coco_files.by_split(survey, fields)
    found = {split: _spec(file, files.get("train")) for split, file in files.items()}
    for split, place in survey.top.split_places().items() if found else ():
        found.setdefault(split, Spec(_unannotated, (place,)))
    return found


def in_file(file: Place) -> Splits:
    """The only split of a COCO file that is opened by itself."""
    return {"train": _spec(file)}


def _spec(file: Place, train: Place | None = None) -> Spec:
    """Opens `file` with the classes of `train`, or of the training file that lies beside it."""
    if train is None or train.path == file.path:
        train = training_twin(file)
    if train is None:
        return Spec(CocoSource, (file,))
    return Spec(CocoSource, (file,), {"classes": Borrowed(functools.partial(_classes_in, train))})


def _unannotated(folder: Place, /, **given: Any) -> FolderSource:
    shared = {key: given[key] for key in ("color", "exif", "cache", "cache_dir") if key in given}
    return FolderSource(folder, labeled=False, **shared)


def _classes_in(file: Place) -> list[str] | None:
    try:
        return list(_Coco(file, []).ids_by_name) or None
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"its categories cannot be read ({error!r})", file) from None


class _Coco:
    """The content of a COCO file. `wanted` names the `FIELDS` that will be read."""

    def __init__(self, file: Place, wanted: list[str]) -> None:
        self._file, self._wanted, self._counts = file, wanted, collections.Counter[str]()
        try:
            content = json.loads(file.read(), object_hook=self._slimmed)
        except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
            raise DataError(f"this is not JSON ({error})", file) from None
        if not (images := content["images"]):
            raise DataError("it lists no images")
        self.images, self._annotations = images, content.get("annotations") or []
        sizes = [[float(one.get(side) or 0) for side in ("height", "width")] for one in images]
        self.sizes = np.array(sizes).astype(np.int64)
        self._categories = sorted(content.get("categories") or [], key=_order)
        if nameless := [c["id"] for c in self._categories if c["name"] in (None, "")]:
            raise DataError(f"its category {nameless[0]} has no name", file)
        uses = collections.Counter(category["name"] for category in self._categories)
        self.ids_by_name: dict[str, Any] = {}
        for category in self._categories:
            name, id = category["name"], category["id"]
            self.ids_by_name[canonical(f"{name} ({id})" if uses[name] > 1 else str(name))] = id

    def _slimmed(self, entry: dict[str, Any]) -> dict[str, Any]:
        """A JSON object with its polygons, which take most memory, dropped or kept as text."""
        if segmentation := entry.pop("segmentation", None):
            self._counts["box_masks"] += 1
            is_wanted = "box_masks" in self._wanted
            entry["segmentation"] = json.dumps(segmentation).encode() if is_wanted else b""
        self._counts.update(keypoints=bool("image_id" in entry and entry.get("keypoints")))
        return entry

    def inventory(self, root: Place | None, boxes: Boxes, classes: list[str] | None) -> Inventory:
        files, numbers_of = self._files(root), collections.defaultdict(list)
        for number, image in enumerate(self.images):
            numbers_of[_key(image["id"])].append(number)
        listed = [one for one in self._annotations if _key(one["image_id"]) in numbers_of]
        if len(listed) < len(self._annotations) / 2:
            raise DataError("most of its annotations have an image_id that it does not list")
        found, places = objects.Objects(), [files.root, self._file]
        for key, numbers in numbers_of.items():
            found.faults |= {n: f"its id {key!r} is listed twice" for n in numbers if numbers[1:]}
        owned = [(numbers_of[_key(one["image_id"])][0], one) for one in listed]
        if "captions" in self._wanted or (listed and all("caption" in one for one in listed)):
            result = self._with_captions(files, owned, found, places)
        else:
            names = self._add_objects(found, owned, boxes, classes)
            result = objects.with_boxes(files, found, boxes, names, places, self.sizes)
            result.former = "jd.CocoSource" if names != list(self.ids_by_name) else None
        unread = {key: n for key, n in self._counts.items() if key not in self._wanted}
        counts = {
            "crowds": sum(_is_crowd(one) for one in listed),
            "annotations of images that are not listed": len(self._annotations) - len(listed),
            'segmentations, which fields=["box_masks"] reads': unread.get("box_masks"),
            'objects\' keypoints, which fields=["keypoints"] reads': unread.get("keypoints"),
        }
        result.left_out = [f"{count:,} {what}" for what, count in counts.items() if count]
        return result

    def _files(self, root: Place | None) -> Files:
        names = normal_paths(Names.of(map(_file_name, self.images)))
        root, dropped = coco_files.images_of(self._file, root, names)
        refuse_heic(files := Files.named(root, Names.of(n.split("/", dropped)[-1] for n in names)))
        return files

    def _with_captions(
        self, files: Files, owned: list[Any], found: objects.Objects, places: list[Place]
    ) -> Inventory:
        captions: list[list[str]] = [[] for _ in self.images]
        for owner, one in owned:
            captions[owner].append(one["caption"])
        held: Any = {"captions": (Json("captions"), json_column(captions))}
        return Inventory(store_of(files), places, files.names, held=held, faults=found.faults)

    def _add_objects(
        self, found: objects.Objects, owned: list[Any], boxes: Boxes, classes: list[str] | None
    ) -> list[str]:
        """Adds the annotations that are no crowds to `found`, and returns the classes."""
        names = {_key(own): name for name, own in self.ids_by_name.items()}
        if len(names) < len(self._categories):
            raise DataError("it lists a category's id twice")
        if any("segments_info" in one for _, one in owned[:1]):
            raise DataError("its panoptic segments are not read; open the file of instances")
        owned = [(owner, one) for owner, one in owned if not _is_crowd(one)]
        used = [names[key] for _, one in owned if (key := _key(one["category_id"])) in names]
        numbers = objects.numbered(used, classes := classes or list(self.ids_by_name), self._file)
        for key in self._wanted:
            if owned and not self._counts[key]:
                raise DataError(f"it has no {key}; they may be in another of the dataset's files")
            kind = self._points() if key == "keypoints" else BoxMasks(key, boxes.max_count)
            found.more[key] = kind, []
        for owner, one in owned:
            try:
                if (key := _key(one["category_id"])) not in names:
                    raise ValueError(f"the unlisted category_id {key!r}")
                if len(box := list(map(float, one.get("bbox") or ()))) != 4:
                    raise ValueError(f"the bbox {box}")
                more = {name: _row(name, kind, one) for name, (kind, _) in found.more.items()}
            except (TypeError, ValueError) as error:
                found.faults.setdefault(owner, f"annotation {one.get('id')} has {error}")
                continue
            found.add(owner, box, numbers[names[key]])
            for name, row in more.items():
                found.more[name][1].append(row)
        return classes

    def _points(self) -> Any:
        """The kind of its keypoints. A flip swaps those named alike but for "left" and "right"."""
        lists = {tuple(c["keypoints"]) for c in self._categories if c.get("keypoints")}
        longest = max(
            (len(one.get("keypoints") or ()) // 3 for one in self._annotations), default=1
        )
        pairs = {tuple(_mirrored(names)) for names in lists}
        if len(pairs) > 1:
            raise DataError("its categories have different left and right points, so no flip fits")
        return objects.points_kind(max([longest, *map(len, lists)]), next(iter(pairs), ()))


def _mirrored(names: tuple[str, ...]) -> list[tuple[int, int]]:
    """The pairs of positions whose names differ only in "left" and "right"."""
    words = [
        tuple(re.findall("[a-z]+|[0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(n)).lower()))
        for n in names
    ]
    others = [tuple({"left": "right", "l": "r"}.get(word, word) for word in own) for own in words]
    return [(n, words.index(o)) for n, o in enumerate(others) if o != words[n] and o in words]


def _row(key: str, kind: Any, annotation: Mapping[str, Any]) -> Any:
    if key == "box_masks":
        return annotation.get("segmentation") or b"null"
    points, row = np.array(annotation.get("keypoints") or [], float), np.zeros(kind.shape)
    if points.ndim != 1 or len(points) % 3:
        raise ValueError("keypoints that are not a list of x, y and visibility")
    row[: len(points) // 3] = points.reshape(-1, 3)
    return row


def _key(id: Any) -> str:
    """An id as text, since some tools write one id both as a number and as text."""
    return str(int(id) if isinstance(id, float) and id.is_integer() else id).strip()


def _order(category: Mapping[str, Any]) -> tuple[float, str]:
    key = _key(category["id"])
    return float(key) if key.removeprefix("-").isdecimal() else np.inf, key


def _is_crowd(annotation: Mapping[str, Any]) -> bool:
    return str(annotation.get("iscrowd") or 0).lower() not in ("0", "false")


def _file_name(image: Mapping[str, Any]) -> str:
    """An image's path. LVIS gives only a URL, which ends in the folder and the name."""
    if "file_name" in image or "coco_url" not in image:
        return str(image["file_name"])
    return "/".join(urllib.parse.urlsplit(image["coco_url"]).path.split("/")[-2:])
