"""Notices lists that split one tree of images, which taken whole would train on its test set."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

from jaxdata.errors import DataError
from jaxdata.formats.folder.classes import way_to_ignore
from jaxdata.sources.file_names import is_example, is_list, named_in
from jaxdata.sources.names import Names, decode
from jaxdata.system.places import Place

_MOST_LISTS = 64  # more are notes on each image
_TRIED, _GLANCE = 8, 1 << 12


def lists_of_splits(paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """The files that are named for training, and for the other splits, if there are both."""
    named = {path: own for path in paths if (own := named_in(posixpath.basename(path)))}
    train = [path for path, splits in named.items() if splits == {"train"}]
    others = [path for path, splits in named.items() if "train" not in splits]
    return (train, others) if train and others and len(named) <= _MOST_LISTS else ([], [])


def refuse_lists_of_splits(root: Place, paths: Iterable[str], images: Names) -> None:
    """Refuses a tree if files among `paths` list its `images` by split."""
    train, others = lists_of_splits(paths)
    if not train:
        return
    lists = [path for path in filter(is_list, train) if (root / path).exists()][:_TRIED]
    calls = [call for path in lists if (call := _call_for(root, path, images))]
    if calls:
        way = f"Open each list, as with {min(calls, key=lambda call: 'labeled=' in call)}"
    elif train[0].lower().endswith(".mat"):
        way = "jaxdata does not read that format; write them as lists of paths and labels"
    else:
        return
    cause = f"files such as {others[0]} split its images"
    raise DataError(f"{cause}. {way}. {way_to_ignore(images)}", root)


def _call_for(root: Place, path: str, images: Names) -> str | None:
    """The call that opens a list, if one of its first rows names one of the `images`."""
    for row in (root / path).file().read((0, _GLANCE)).splitlines()[:2]:
        cells = re.split(rb"[\s,;]+", row.strip())
        column = next((n for n, cell in enumerate(cells) if is_example(decode(cell))), 0)
        name, rest = cells[column], cells[1:]
        pattern = re.escape(name.strip(b'"').removeprefix(b"./")) + rb"(?:\.\w+)?\0"
        for hit in re.finditer(pattern, images.buffer) if name else ():
            record = int(images.starts.searchsorted(hit.start(), "right")) - 1
            folder = decode(bytes(images.buffer[images.starts[record] : hit.start()]))
            if folder.endswith("/") or not folder:
                labels = "labels_from_folders=True" if b"/" in name else "labeled=False"
                options = f"root={(root / folder).path!r}" + f", {labels}" * (not rest)
                options += f", path_column={column}" * bool(column)
                return f"jd.load({(root / path).path!r}, {options})"
    return None
