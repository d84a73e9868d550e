"""Refuses to take a tree for plain images or class folders if that leaves files unexplained."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence

from jaxdata.errors import DataError
from jaxdata.formats.folder.classes import refuse_wrappers, way_to_ignore
from jaxdata.formats.folder.pairs import Pairing, call_for
from jaxdata.formats.folder.split_lists import lists_of_splits, refuse_lists_of_splits
from jaxdata.formats.folder.tree import Tree
from jaxdata.samplers import permutation
from jaxdata.sources.file_names import is_video, says_annotations
from jaxdata.sources.names import Names, encode
from jaxdata.sources.stores.files import BESIDE
from jaxdata.system.places import Place

_SAMPLE, _MOST_FILES, _GLANCE = 64, 24, 1 << 23
_TABLES = (".txt", ".csv", ".tsv", ".jsonl", ".lst", ".list")
_OPAQUE = (".mat", ".npy", ".npz", ".pkl", ".h5", ".parquet", ".xls", ".xlsx")
_GEOMETRY = re.compile(rb"(?i)[\"<](bbox|bndbox|box2d|points|polygon|keypoints|regions)[\"> ]")
_ROWS_OF_NUMBERS = re.compile(rb"(?:[-.\d]+[ \t,]+){3}[-.,\d\s]*")
# A path, the count of its boxes, and the first of them.
_BOXES_BELOW_A_PATH = re.compile(rb"\S*[./]\w*[A-Za-z]\w*\r?\n\d+\r?\n(?:[-.\d]+ +){3}[-.\d]")
_CONVERT = "jaxdata does not read that format; convert them to COCO, YOLO or VOC"
_WORDS = re.compile(rb"[\s,;|\"'/\\<>:=()\[\]{}]+")
_PARTS = re.compile(
    r"(part|shard|batch|chunk|fold|subset|split|images?|imgs?|data|set|folder|seq(uence)?|video"
    r"|scene|cam(era)?)[-_ ]?\d+(_\w+)?"
)
_SENSORS = re.compile(
    r"rgb|n?ir|infrared|thermal|vis(ible)?|optical|sar|depths?|disp(arity)?|flow|gt|ground.?truth"
    r"|[lh][rq]|inputs?|targets?|s[12]|t[12]"
)
_VERSIONS = re.compile(
    r"left|right|low|high|blur(ry|red)?|sharp|noisy|clean|haz[ey]|clear|before|after"
    r"|trans|(no)?rainy?"
)


def refuse_unexplained(tree: Tree, read: Collection[str]) -> None:
    """Refuses a tree with masks or annotations, or whose folders are no classes.

    `read` has the columns of the fields, which explain the files that they come from.
    """
    root, names, pairing = tree.files.root, tree.files.names, Pairing(tree.files, tree.counts)
    unread = [n for n in tree.others if n.rpartition(".")[2].lower() not in _extensions(read)]
    _refuse_pairs(pairing, tree)
    _refuse_file_for_each_image(tree, unread, read)
    _refuse_listed_boxes(root, unread)
    filled = {folder for folder, count in tree.counts.items() if count}
    apart = [name for name in unread if "/" not in name or name.split("/")[0] not in filled]
    refuse_lists_of_splits(root, apart, names)
    try:
        refuse_wrappers(root, tree.counts, ())
    except DataError as error:
        if lost := _first_about(root, apart, names, len(filled)):
            raise DataError(f"{error.cause}. Each of these leaves {lost} unread", root) from None
        raise
    refuse_lists_of_splits(root, unread, names)
    # A table at the top is read for labels, and one in a class's folder cannot change them.
    others = [name for name in unread if not name.lower().endswith(_TABLES)]
    others += [name for name in apart if "/" in name and name.lower().endswith(_TABLES)]
    named = itertools.islice(filter(says_annotations, unread), _MOST_FILES)
    others += [name for name in named if _ROWS_OF_NUMBERS.fullmatch(_head(root / name) or b"")]
    refuse_files(root, others, names, len(filled))
    if len(filled) > 1 and (what := _no_classes(folders := sorted(filled - {""}), pairing)):
        raise DataError(
            f"its folders {folders[:3]} look like {what}, and not classes. For images without "
            f"labels, pass labeled=False, or one of the folders. {way_to_ignore(names)}",
            root,
        )


def refuse_unexplained_videos(tree: Tree) -> None:
    """Refuses a tree of videos whose other files split or annotate them."""
    root, names = tree.files.root, tree.files.names
    _refuse_file_for_each_image(tree, tree.others)
    refuse_lists_of_splits(root, tree.others, names)
    refuse_files(root, tree.others, names, len(tree.counts))


def refuse_beside_splits(tree: Tree, others: Collection[str]) -> None:
    """Refuses a tree of splits if the `others` at its top, folders or files, hold annotations."""
    root, names = tree.files.root, tree.files.names
    if not (names and is_video(names[0])):
        _refuse_pairs(Pairing(tree.files, tree.counts), tree)
    notes = [name for name in tree.others if name.partition("/")[0] in others]
    _refuse_file_for_each_image(tree, notes)
    _refuse_listed_boxes(root, notes)
    refuse_files(root, notes, names, len(tree.stamps))


def _refuse_listed_boxes(root: Place, paths: Iterable[str]) -> None:
    """Refuses WIDER FACE's kind of list, whose images are sorted by scene and not by class."""
    for path in _likeliest(path for path in paths if path.lower().endswith(".txt")):
        if _BOXES_BELOW_A_PATH.match(_head(root / path) or b""):
            raise DataError(
                f"{path} has boxes for its images, so its folders are no classes. {_CONVERT}. "
                "For the images alone, pass labeled=False; if the folders are classes after all, "
                'pass the one that holds them, with format="folder"',
                root,
            )


def _refuse_pairs(pairing: Pairing, tree: Tree) -> None:
    if pairs := pairing.of_other_kind():
        (pair, *rivals), root = pairs, tree.files.root
        way = f"For images with masks, use {call_for(pair, root)}"
        if not pairing.is_all_like(pair):
            way += ". Do likewise for its other folders, and join those of one split with jd.concat"
        if not pair.is_mask:
            way = "To read both, list the pairs in a CSV, and declare the second as fields.Image"
        if rivals:
            way += f". That image also has {[one.other for one in rivals]}, so choose what you need"
        if held_out := lists_of_splits(tree.others)[1]:
            way += f". Keep the splits apart with jd.subset, by files such as {held_out[0]}"
        cause = f"{pair.other} belongs to {pair.image}, so it is neither an example nor of a class"
        raise DataError(f"{cause}. {way}. {way_to_ignore(tree.files.names)}", root)


def _extensions(columns: Collection[str]) -> set[str]:
    return {str(column).partition(".")[0] for column in columns}


def _refuse_file_for_each_image(
    tree: Tree, unread: Sequence[str], read: Collection[str] = ()
) -> None:
    """Refuses `unread` files that are named after the images. `read` has the fields' columns."""
    names = tree.files.names
    if 4 * len(unread) < len(names) or not unread:
        return
    stems = {posixpath.basename(name).rpartition(".")[0] for name in names}
    some = [unread[number] for number in permutation.sample(len(unread), _SAMPLE).tolist()]
    own = [n for n in some if stems & set(_shortened(posixpath.basename(n)))]
    if 2 * len(own) < len(some) or 4 * len(own) * len(unread) < len(names) * len(some):
        return
    extension = own[0].rpartition(".")[2].lower()
    is_beside = encode(f"{own[0].rpartition('.')[0]}.") in names.buffer
    if extension in BESIDE and is_beside:
        kinds = sorted({n.rpartition(".")[2].lower() for n in own} & {*BESIDE})
        way = f"To read them, pass fields={[*read, *kinds]}"
    else:
        way = "List what you need of them in a CSV" if is_video(names[0]) else _CONVERT
    cause = f"its images each have an annotation, such as {own[0]}"
    raise DataError(f"{cause}. {way}. {way_to_ignore(names)}", tree.files.root)


def _shortened(name: str) -> Iterable[str]:
    """The stems of the images that a file could be about, as "a" for "gt_a.jpg.json"."""
    for own in name, re.sub(r"^[A-Za-z]+[-_]", "", name):
        yield from (own[: mark.start()] for mark in re.finditer(r"[._-]", own))


def refuse_files(root: Place, paths: Iterable[str], images: Names, folders: int) -> None:
    """Refuses a tree if one of the files at `paths` says something about its `images`."""
    if path := _first_about(root, paths, images, folders):
        way = "If it is a list or a COCO file, pass it to jd.load, with root= for its images"
        cause = f"{path} annotates its images, and is not read"
        raise DataError(f"{cause}. {way}. {way_to_ignore(images)}", root)


def _first_about(root: Place, paths: Iterable[str], images: Names, folders: int) -> str | None:
    """The first of the files at `paths` that annotates the `images`."""

    def annotates(path: str) -> bool:
        is_named = says_annotations(path) and not re.search("class|name|map", path, re.IGNORECASE)
        if path.lower().endswith(_OPAQUE):
            return is_named
        head = _head(root / path) if is_named else None
        if head is not None and (not head.strip() or _ROWS_OF_NUMBERS.fullmatch(head)):
            return True  # an empty one is what a failed export leaves
        return is_about(root / path, images, folders)

    return next(filter(annotates, _likeliest(paths)), None)


def _likeliest(paths: Iterable[str]) -> list[str]:
    """The few files that are worth reading: the shallowest, and training's first."""
    return sorted(paths, key=lambda path: (path.count("/"), "train" not in path))[:_MOST_FILES]


def _head(file: Place) -> bytes | None:
    return file.file().read((0, 1 << 12)) if file.exists() else None


def is_about(file: Place, images: Names, folders: int = 0) -> bool:
    """Whether a file names the images, with or without their extensions, or holds shapes."""
    if not file.exists():  # a link that leads nowhere
        return False
    text = file.file().read((0, _GLANCE)).replace(b"\0", b"")
    words, is_whole = set(_WORDS.split(text)), len(text) < _GLANCE
    some = [
        posixpath.basename(images[n]) for n in permutation.sample(len(images), _SAMPLE).tolist()
    ]

    def share(names: Iterable[str]) -> float:
        return sum(_WORDS.split(encode(name))[-1] in words for name in names) / max(len(some), 1)

    if _GEOMETRY.search(text) or share(some) > 0.2 * is_whole:
        return True
    # A list of classes has numbers too, but hardly more of them than there are folders.
    stems = [name.rpartition(".")[0] for name in some]
    numbers = sum(map(bytes.isdigit, words))
    is_of_classes = all(map(str.isdecimal, stems)) and numbers <= folders + 1
    return share(stems) > 0.5 * is_whole and not is_of_classes and len(set(stems)) > 1


def _no_classes(folders: list[str], pairing: Pairing) -> str | None:
    """What the folders are in place of classes, if their names or their files tell."""
    words = [folder.lower() for folder in folders]
    if len(words) > 1 and all(map(_PARTS.fullmatch, words)):
        return "parts of one set"
    sensors = [word for word in words if _SENSORS.fullmatch(word)]
    if len(sensors) == len(words) or (sensors and len(words) < 4 and pairing.has_namesakes()):
        return "sensors, or inputs and targets"
    last_words = (word.rpartition("_")[2] for word in words)
    if all(map(_VERSIONS.fullmatch, last_words)) and pairing.shows_same_scenes():
        return "versions of the same scenes"
    return None


def is_sharded(tree: Tree) -> bool:
    """Whether a tree's folders only spread the files out, by the start of their names."""
    ends = zip(tree.counts.items(), itertools.accumulate(tree.counts.values()), strict=True)
    lasts = [tree.files.names[end - 1] for (folder, count), end in ends if folder and count]
    pairs = ((last.partition("/")[0], posixpath.basename(last).partition(".")[0]) for last in lasts)
    return len(lasts) > 1 and all(itertools.starmap(_is_shard_of, pairs))


def _is_shard_of(folder: str, stem: str) -> bool:
    """Whether a folder is named for a file's start, as in 00001/000010000.jpg or a hash's 3f/."""
    is_number = len(folder) > 3 and stem.isdecimal()
    is_hash = len(folder) < 4 and re.fullmatch("[0-9a-f]{16,}", stem)
    return stem.startswith(folder) and bool(is_number or is_hash)
