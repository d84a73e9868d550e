"""Video files, in class folders or in a list."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from jaxdata.errors import DataError
from jaxdata.formats.folder import accounting, layouts, tree
from jaxdata.formats.folder.source import read_folder, videos_of
from jaxdata.formats.lists import read_list
from jaxdata.formats.splits import Spec, Splits
from jaxdata.formats.survey import Survey
from jaxdata.formats.tables.records import Wanted
from jaxdata.sources.file_names import VIDEO_SUFFIXES, is_image, is_list
from jaxdata.sources.names import Names
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.stores.files import Files
from jaxdata.system import storage
from jaxdata.system.places import Place
from jaxdata.system.secrets import without_secrets

_LACKS = ("image_column", "channels_first")


class VideoSource(FormatSource):
    """Videos in MP4, MOV, MKV, WebM or AVI files, of which a loader decodes only the chosen frames.

    Frame k is the k-th of a decode from the start, in 8 bits, and upright unless `exif=False`.
    `source[i]` has all frames of a video. It needs the `video` extra.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.VideoSource("sports")
        >>> source.classes, source[0]["image"].shape
        (['run', 'walk'], (12, 48, 80, 3))
        >>> batch = jd.Loader(source, [ops.CenterFrames(4, stride=2)], batch_size=8)[0]
        >>> batch["image"].shape, batch["frame_index"].tolist()[0]
        ((8, 4, 48, 80, 3), [2, 4, 6, 8])

    Args:
        root: Class folders of videos, a file of paths and labels as `ListSource` takes it, or the
            paths of some videos, which then have no labels.
        **options: Those of every source, but for `cache`, `image_column` and `channels_first`; see
            `jd.load`.
    """

    def __init__(
        self, root: storage.PathLike | Place | Iterable[storage.PathLike], **options: Any
    ) -> None:
        own = Options.of(VideoSource, options, _LACKS)
        if not isinstance(root, str | os.PathLike | Place):
            found = _at_paths([own.place(path) for path in root], own)
        elif (place := own.place(root)).is_folder() or not place.exists():
            found = read_folder(_scanned(place, own), own)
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
        place.file()  # raises if there is no such file
    is_local = all(place.is_on_disk for place in places)
    root = (
        Place(os.path.commonpath([place.parent.path for place in places]))
        if is_local
        else places[0]
    )
    paths = [os.path.relpath(p.path, root.path) if is_local else p.address for p in places]
    store = videos_of(Files(root, Names.of(paths)), options, places)
    return Inventory(store, places, Names.of(map(without_secrets, paths)), path=root)


def _scanned(root: Place, options: Options) -> tree.Tree:
    found = tree.scan(root, VIDEO_SUFFIXES, options.disk([root]))
    if not found.files.count:
        raise DataError(f"there are no videos in this folder: {', '.join(VIDEO_SUFFIXES)}", root)
    return found


def find(survey: Survey, given: Mapping[str, Any]) -> Splits:
    """The splits of a tree that has more videos than images, or that `format=` says has videos."""
    is_forced, top = given.get("format") is not None, survey.top
    count = sum(map(len, survey.files(*VIDEO_SUFFIXES)))
    images = (is_image(name) for folder in survey.folders.values() for name in folder.files)
    if not is_forced and (not count or sum(images) >= count):
        return {}
    if places := top.split_places():
        # No table beside the splits is read for videos, so those files need explaining too.
        layouts.account_for(top.folders + top.notes(), top.place, places, given, VIDEO_SUFFIXES)
    return {
        split: Spec(_open_tree, (place, is_forced), shares_classes=True)
        for split, place in (places or {"train": top.place}).items()
    }


def _open_tree(root: Place, is_forced: bool, /, **given: Any) -> VideoSource:
    found = _scanned(root, Options.among(given))
    if not is_forced and not given.keys() & {"labeled", "fields"}:
        accounting.refuse_unexplained_videos(found)
    is_flat = found.counts.get("") == found.files.count
    options = Options.of(VideoSource, {"labeled": not is_flat, **given}, _LACKS)
    return VideoSource.of(read_folder(found, options), options)
