"""Opens images to predict on, with the colours and orientation that a run trained with."""

from __future__ import annotations

from typing import Any

from jaxdata.datasets import loading
from jaxdata.formats.folder.source import FolderSource
from jaxdata.sources import file_names
from jaxdata.sources.base import Source
from jaxdata.sources.names import Names
from jaxdata.sources.opening import Inventory, Options
from jaxdata.sources.stores.files import Files
from jaxdata.system.places import Place
from jaxdata.training.saved import Saved


def _one_image(file: Place, options: dict[str, Any]) -> Source:
    if others := options.keys() - {"labeled", "color", "exif", "storage_options"}:
        raise ValueError(f"one image takes the options color and exif, not {min(others)}")
    files = Files(file.parent, Names.of([file.name]))
    return FolderSource.of(
        Inventory(files, [file], files.names, path=file.parent), Options(**options)
    )


def open_for(saved: Saved, given: str, split: str | None, options: dict[str, Any]) -> Source:
    """Opens `given`, which is one image or anything that `jd.load` takes, for a saved model."""
    wishes = {"labeled": False, "color": saved.color, "exif": saved.exif}
    path = Place(given, options.get("storage_options"))
    if file_names.is_image(path.name) and path.exists() and not path.is_folder():
        source = _one_image(path, wishes | options)
    else:
        source = loading.load_with(
            wishes, given, split=split or _only_split(given, options), **options
        )
        if split is None and _leaves_out_images(source, path):
            source = FolderSource(path, **wishes | options)
    saved.check_suits(source, given)
    return source


def _only_split(given: str, options: dict[str, Any]) -> str:
    if len(found := loading.splits(given, **options)) > 1:
        raise ValueError(f"{given} has the splits {found}; choose one with --split")
    return found[0]


def _leaves_out_images(source: Source, path: Place) -> bool:
    """Whether `path` has images beside a folder such as test/, which was taken for a split."""
    is_part = isinstance(source, FolderSource) and source.path != path.path and path.is_folder()
    return is_part and any(map(file_names.is_image, path.listing().files))
