"""How people lay out shards: in one folder, one for each split, or as TFDS and Hugging Face do."""

from __future__ import annotations

import re
from collections.abc import Callable

from jaxdata.errors import DataError
from jaxdata.formats.folder.labelled import folder_as_it_lies
from jaxdata.formats.parquet.source import ParquetSource, is_parquet
from jaxdata.formats.shards import naming
from jaxdata.formats.splits import Folder, Spec, Splits
from jaxdata.formats.tfrecord.source import TFRecordSource, is_tfrecord
from jaxdata.formats.webdataset import WebDatasetSource, is_tar
from jaxdata.sources.base import Source
from jaxdata.sources.file_names import is_image, named_in
from jaxdata.system.places import Place

# Tars come first, since img2dataset writes a Parquet file of metadata beside each shard.
FORMATS: dict[Callable[[str], bool], Callable[..., Source]] = {
    is_tar: WebDatasetSource,
    is_tfrecord: TFRecordSource,
    is_parquet: ParquetSource,
}
_DEEPEST = 4  # as in <name>/<config>/<version>/
_FOLDERS_LOOKED_IN, _INNER_FOLDERS_LOOKED_IN = 16, 3
_FEW_IMAGES = 8  # such as the pictures in a README


def in_folder(folder: Folder, only: object = None) -> Splits:
    """The splits of the shards in a folder, or a few folders under it.

    If `only` is a format's source class, its shards are taken whatever lies beside them.
    """
    if only is not None and (found := _directly_in(folder, only)):
        return found
    for _ in range(_DEEPEST):
        if found := _directly_in(folder) or _in_split_folders(folder):
            return found
        # TFDS keeps what it has downloaded beside the datasets that it made of that.
        folder = folder._replace(folders=[name for name in folder.folders if name != "downloads"])
        if not folder.folders:
            break
        beside = [name for name in folder.folders if name != "data" and len(folder.folders) > 1]
        if _is_of_images(folder._replace(folders=beside), _FEW_IMAGES):
            break
        inner = folder.inner("data" if "data" in folder.folders else folder.folders[0])
        if len(folder.folders) > 1 and "data" not in folder.folders:
            if _directly_in(inner) or _in_split_folders(inner):
                raise DataError(
                    f"it has several folders, and shards in {inner.place}. Pass one of them, or a "
                    "glob for the shards of all",
                    folder.place,
                )
            break
        folder = inner
    return {}


def _directly_in(folder: Folder, only: object = None) -> Splits:
    """The splits of a folder's own shards. A tar or a table beside images is no shard."""
    for is_its, source in FORMATS.items():
        if only not in (None, source) or not (names := list(filter(is_its, folder.files))):
            continue
        are_shards = any(map(naming.says_shard, names))
        if only is None and _is_of_images(folder, _FEW_IMAGES * are_shards):
            # img2dataset describes each folder of images in a Parquet file of its name.
            if are_shards and names[0].rpartition(".")[0] not in folder.folders:
                cause = f"it has both images and shards, such as {names[0]}. For the shards, pass"
                raise DataError(f'{cause} a glob; for the images, format="folder"', folder.place)
            return {}
        return {
            split: Spec(source, (folder.place,), {"split": split}, shares_classes=True)
            for split in naming.by_split(names, folder.place.path)
        }
    return {}


def _in_split_folders(folder: Folder) -> Splits:
    """The splits of a folder that has its shards in train/, val/ and so on."""
    found, names = {}, folder.split_folders()
    for split in sorted(names, key="train".__ne__):
        inner = folder.inner(names[split])
        if len(shards := _directly_in(inner)) > 1:
            raise DataError(f"it has shards of the splits {list(shards)}", inner.place)
        if shards:
            found[split] = shards.popitem()[1]
        elif not found:
            return {}
        elif inner.files or inner.folders:
            found[split] = Spec(folder_as_it_lies, (inner.place, (), False), {}, True)
    return found


def partitions(folder: Folder) -> Place | None:
    """A glob for the shards in Hive's partitions, which are folders such as label=cat/."""
    inner = folder
    while inner.folders and all(re.fullmatch(r"\w+=.*", name) for name in inner.folders):
        inner = inner.inner(inner.folders[0])
    return (
        folder.place / "**/*" if inner is not folder and any(map(is_parquet, inner.files)) else None
    )


def _is_of_images(folder: Folder, few: int) -> bool:
    """Whether a folder has more than a `few` images, or any in a split's or several folders."""
    count, filled = sum(map(is_image, folder.files)), 0
    splits_first = sorted(folder.folders, key=lambda name: not named_in(name))
    for name in splits_first[:_FOLDERS_LOOKED_IN] if count <= few else ():
        if inside := _first_images(folder.inner(name), _DEEPEST):
            count, filled = count + inside, filled + 1
            if count > few or filled > 1 or named_in(name):
                return True
    return count > few


def _first_images(folder: Folder, depth: int) -> int:
    """The count of images in a folder, or else in the first few folders under it."""
    inner = folder.folders[:_INNER_FOLDERS_LOOKED_IN] if depth > 1 else ()
    return sum(map(is_image, folder.files)) or sum(
        _first_images(folder.inner(name), depth - 1) for name in inner
    )
