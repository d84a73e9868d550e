"""Datasets that are known by name."""

from __future__ import annotations

import pathlib
import shutil
import string
import zipfile
from typing import TYPE_CHECKING, Any

from jaxdata.datasets import imagenet
from jaxdata.errors import DataError
from jaxdata.fields.label import checked_classes
from jaxdata.fields.renumbering import only_renames
from jaxdata.formats.cifar import CifarSource
from jaxdata.formats.folder.source import FolderSource
from jaxdata.formats.idx import IdxSource
from jaxdata.sources.base import Source
from jaxdata.sources.views import subset
from jaxdata.system import checks, storage

if TYPE_CHECKING:
    from jaxdata.datasets.download import Downloader

SAMPLE = "fashion_mnist_sample"

_FASHION = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
]
_MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
_IDX_CLASSES = {
    SAMPLE: _FASHION,
    "mnist": list(string.digits),
    "fashion_mnist": _FASHION,
    "kmnist": ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"],
    "emnist/byclass": list(string.digits + string.ascii_uppercase + string.ascii_lowercase),
    "emnist/bymerge": list(_MERGED),
    "emnist/balanced": list(_MERGED),
    "emnist/letters": list(string.ascii_lowercase),
    "emnist/digits": list(string.digits),
    "emnist/mnist": list(string.digits),
}
NAMES = (*_IDX_CLASSES, "cifar10", "cifar100", "imagenette")


def splits(name: str, validation_size: int = 0) -> list[str]:
    if name == "imagenette":
        return ["train", "val"]
    return ["train", "val", "test"] if validation_size else ["train", "test"]


def load(
    name: str,
    split: str,
    *,
    validation_size: int = 0,
    limit: int | None = None,
    cache_dir: storage.PathLike | None = None,
    mirror: str | None = None,
    retries: int = 3,
    progress: bool = True,
    **options: Any,
) -> Source:
    """One split of a named dataset, downloaded if need be. `jd.load` describes the options."""
    if checks.integer("validation_size", validation_size, 0) and name == "imagenette":
        raise ValueError("imagenette has an official val split, so validation_size does not apply")
    if limit is not None:
        checks.integer("limit", limit)
    if split not in (known := splits(name, validation_size)):
        hint = "; validation_size= takes one out of train" if split == "val" else ""
        raise DataError(f"{name} has the splits {known}, and no {split!r}{hint}")
    if not only_renames(checked_classes(options.get("classes")), _IDX_CLASSES.get(name)):
        raise ValueError(f"classes= can only rename the classes of {name}: {_IDX_CLASSES[name]}")
    official = "train" if validation_size and split == "val" else split
    if name == SAMPLE:
        files = (pathlib.Path(__file__).parent / "sample" / file for file in _idx_files(official))
        source: Source = IdxSource(*files, **{"classes": _FASHION, **options})
    else:
        from jaxdata.datasets.download import Downloader  # pooch is slow to import

        downloader = Downloader(name.partition("/")[0], cache_dir, mirror, retries, progress)
        source = _open(name, official, downloader, progress, options)

    chosen = range(len(source))
    if official == "train":
        if validation_size >= len(source):
            raise ValueError(f"validation_size must be below {len(source)}, not {validation_size}")
        chosen = chosen[:validation_size] if split == "val" else chosen[validation_size:]
    return source if len(chosen[:limit]) == len(source) else subset(source, chosen[:limit])


def _idx_files(split: str, prefix: str = "", test: str = "t10k") -> list[str]:
    stem = prefix + (test if split == "test" else "train")
    return [f"{stem}-images-idx3-ubyte.gz", f"{stem}-labels-idx1-ubyte.gz"]


def _open(
    name: str, split: str, downloader: Downloader, progress: bool, options: dict[str, Any]
) -> Source:
    """A published split, which is first downloaded and unpacked unless the cache has it."""
    if name.startswith("cifar"):
        archive = downloader.fetch(f"cifar-{name.removeprefix('cifar')}-binary.tar.gz")
        return CifarSource(archive, split=split, **options)
    if name == "imagenette":
        unpacked = downloader.folder / "imagenette2"
        if not all((unpacked / part).is_dir() for part in splits(name)):
            archive = downloader.fetch("imagenette2.tgz")
            with downloader.locked():
                imagenet.prepare([archive], unpacked, show_progress=progress)
        return FolderSource(unpacked / split, cache_dir=downloader.folder.parent, **options)
    options = {"classes": _IDX_CLASSES[name], **options}
    if not name.startswith("emnist/"):
        return IdxSource(*map(downloader.fetch, _idx_files(split)), **options)
    files = [downloader.folder / f for f in _idx_files(split, name.replace("/", "-") + "-", "test")]
    if not all(file.exists() for file in files):
        archive = downloader.fetch("gzip.zip")
        with downloader.locked(), zipfile.ZipFile(archive) as zipped:
            for file in files:
                with storage.replacing(file) as partial, partial.open("wb") as target:
                    shutil.copyfileobj(zipped.open(f"gzip/{file.name}"), target)
    return IdxSource(*files, **options)
