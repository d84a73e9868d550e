"""Finds a tree's COCO files, and the folder of each one's images."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Sequence

from jaxdata.errors import DataError
from jaxdata.formats.survey import Survey
from jaxdata.sources.file_names import SPLIT_WORD, split_in_path, split_of
from jaxdata.system.places import Place

_GLANCE = 1 << 18  # bytes that are searched at each end of a file
_MOST_FILES = 32  # a folder with more JSON files has one for each image
_NAMES_TRIED = 8
# The first pattern that a file matches tells its kind.
_KINDS = {
    "panoptic": rb'"segments_info"',
    "keypoints": rb'"keypoints"\s*:\s*\[\s*[-\d]',
    "instances": rb'"bbox"',
    "captions": rb'"caption"',
}


def _kind_of(place: Place) -> str | None:
    """What a COCO file annotates: a key of `_KINDS`, or else "images". None for other JSON."""
    size = (file := place.file()).stat.size
    ends = (
        file.read((0, _GLANCE)) + file.read((max(size - _GLANCE, 0), size)) if size else file.read()
    )
    has_lists = re.search(rb'"(images|annotations)"\s*:\s*\[', ends)
    if not has_lists or not re.search(rb'"(image_id|categories)"\s*:', ends):
        return None
    return next((kind for kind, sign in _KINDS.items() if re.search(sign, ends)), "images")


def by_split(survey: Survey, fields: Collection[str]) -> dict[str, Place]:
    """Each split's COCO file: the one with the wanted `fields`, or else with its instances."""
    found: dict[str, dict[str, list[str]]] = {}
    for own in survey.files(".json") if survey.image_folders else ():
        for path in own if len(own) <= _MOST_FILES else ():
            if kind := _kind_of(survey.place(path)):
                kinds = found.setdefault(split_in_path(path) or "train", {})
                kinds.setdefault(kind, []).append(path)
    order = [*(k for k in _KINDS if k in fields), "instances", "keypoints", "captions", "images"]
    files = {}
    for split, kinds in found.items():
        paths = next((kinds[kind] for kind in order if kind in kinds), kinds.get("panoptic", []))
        named = [path for path in paths if posixpath.basename(path).startswith("instances")]
        if len(paths := named or paths) > 1 and "images" not in kinds:
            advice = f"Open one, as with jd.load({survey.place(paths[0]).path!r})"
            raise DataError(f"each of {paths} annotates its {split} split. {advice}", survey.root)
        files[split] = survey.place(paths[0])
    return files


def images_of(file: Place, root: Place | None, names: Sequence[str]) -> tuple[Place, int]:
    """The folder of a file's images, and how many leading folders to drop from their names."""
    stem, tops = file.name.rpartition(".")[0], [file.parent, file.parent.parent]
    split = next(map(split_of, SPLIT_WORD.finditer(stem)), None)
    words = dict.fromkeys([stem.rpartition("_")[2], stem])
    roots = [] if root is None else [root]
    for top in tops if root is None else ():
        folders = top.listing().folders
        inner = [*words, *(name for name in folders if split and split_in_path(name) == split)]
        inner += [f"images/{name}" for name in inner] + [f"{name}/images" for name in inner]
        inner += ["images", "data", "JPEGImages", "img", "imgs", file.parent.name + "/images"]
        inner += [f"images/{file.parent.name}"]
        roots += [top, *(top / name for name in inner)]
    some = names[:: len(names) // _NAMES_TRIED + 1]
    for dropped in range(max(name.count("/") for name in some) + 1):
        own = [name.split("/", dropped)[-1] for name in some]
        unique = {place.path: place for place in roots}.values()
        counts = {place: sum((place / name).exists() for name in own) for place in unique}
        best = [place for place, count in counts.items() if count == max(counts.values()) > 0]
        if len(best) > 1 and own[0].startswith("/"):
            return best[0], 0
        if len(best) > 1:
            raise DataError(f"each of {best} has its {own[0]!r}. Pass one as root=", file)
        if best:
            return best[0], dropped
    folder = root or file.parent
    raise DataError(f"there is no {some[0]!r} in {folder}. Pass its folder as root=", file)
