"""Video files, in class folders or in a list."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from typing import Any

from jaxdata.errors import DataError
from jaxdata.formats.folder import accounting, tree
from jaxdata.formats.folder.source import read_folder
from jaxdata.formats.folder.split_lists import refuse_lists_of_splits
from jaxdata.formats.lists import read_list
from jaxdata.formats.splits import Spec, Splits
from jaxdata.formats.survey import Survey
from jaxdata.formats.tables.records import Wanted
from jaxdata.sources.file_names import VIDEO_SUFFIXES, is_image, is_list
from jaxdata.sources.names import Names
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.stores.files import Files
from jaxdata.sources.stores.videos import Videos
from jaxdata.system import storage
from jaxdata.system.places import Place
from jaxdata.system.secrets import without_secrets


class VideoSource(FormatSource):
    """Videos in MP4, MOV, MKV, WebM or AVI files, of which a loader decodes only some frames.

    Frame k is the k-th of a decode from the start, in 8 bits, and upright unless `exif=False`.
    It needs the `video` extra.

    Args:
        root: Class folders of videos, a file of paths and labels as `ListSource` takes it, or the
            paths of some videos, which then have no labels.
        **options: Those of every source; see `jd.load`.
    """

    def __init__(
        self, root: storage.PathLike | Place | Iterable[storage.PathLike], **options: Any
    ) -> None:
        own = Options.of(VideoSource, options, ("image_column", "channels_first"))
        if not isinstance(root, str | os.PathLike | Place):
            found = _at_paths([own.place(path) for path in root], own)
        elif (place := own.place(root)).is_folder() or not place.exists():
            found = _in_folders(place, own)
        elif is_list(place.name):
            wanted = Wanted.of(None, own.label_column, labeled=own.labeled)
            found = read_list(place, place.parent, own, wanted, None, False)
        else:
            found = _at_paths([place], own)
        if not found.store.has_frames:
            raise DataError("it lists no videos", root)
        self.take(found, own)


def _at_paths(places: list[Place], options: Options) -> Inventory:
    if not places:
        raise ValueError("the list of videos is empty")
    for place in places:
        place.file()  # which raises if it is not there
    is_local = all(place.is_on_disk for place in places)
    root = (
        Place(os.path.commonpath([place.parent.path for place in places]))
        if is_local
        else places[0]
    )
    paths = [os.path.relpath(p.path, root.path) if is_local else p.address for p in places]
    store = Videos(Files(root, Names.of(paths)), options.disk(places))
    return Inventory(store, places, Names.of(map(without_secrets, paths)), path=root)


def _in_folders(root: Place, options: Options) -> Inventory:
    found = tree.scan(root, VIDEO_SUFFIXES, options.disk([root]))
    if not found.files.count:
        raise DataError(f"there are no videos in this folder: {', '.join(VIDEO_SUFFIXES)}", root)
    return read_folder(found, options)


def find(survey: Survey, is_forced: bool) -> Splits:
    """A tree with more videos than images, in one piece or in a folder for each split."""
    count = sum(map(len, survey.files(*VIDEO_SUFFIXES)))
    images = (name for own in survey.folders.values() for name in own.files if is_image(name))
    if not is_forced and len([*itertools.islice(images, count)]) == count:
        return {}
    places = survey.top.split_places() or {"train": survey.root}
    spec = (Spec(_open_tree, (place, is_forced), shares_classes=True) for place in places.values())
    return dict(zip(places, spec, strict=True))


def _open_tree(root: Place, is_forced: bool, /, **options: Any) -> VideoSource:
    found = tree.scan(root, VIDEO_SUFFIXES, Options.among(options).disk([root]))
    if not is_forced and not options.keys() & {"labeled", "fields"}:
        way = 'To take it as it is and ignore that, pass format="video"'
        refuse_lists_of_splits(root, found.others, found.files.names, way)
        accounting.refuse_files(root, found.others, found.files.names, len(found.counts), way)
    is_flat = found.counts.get("") == found.files.count
    return VideoSource(root, **{"labeled": not is_flat, **options})
