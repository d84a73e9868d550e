"""Image input for JAX, where any batch is a pure function of data, seed and step.

`load` opens a dataset as a source, `ops` has the transforms, and a `Loader` turns both into batches
of `jax.Array`s on the devices. `show` draws a batch, and `pack` stores a source for fast reading.

Example:
    >>> import jaxdata as jd
    >>> from jaxdata import ops
    >>> source = jd.load("photos/train")
    >>> transforms = [ops.RandomResizedCrop(32), ops.RandomFlip()]
    >>> loader = jd.Loader(source, transforms, batch_size=8, shuffle=True, drop_remainder=True)
    >>> for batch in loader:
    ...     print(batch["image"].shape, batch["label"].shape)
    (8, 32, 32, 3) (8,)
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxdata import fields, ops, samplers
    from jaxdata.datasets.indexing import index
    from jaxdata.datasets.loading import load
    from jaxdata.datasets.packing.writer import pack
    from jaxdata.datasets.statistics import stats
    from jaxdata.drawing.batch import show
    from jaxdata.errors import DataError
    from jaxdata.executors.clusters import RayExecutor
    from jaxdata.formats.arrays import ArraySource
    from jaxdata.formats.cifar import CifarSource
    from jaxdata.formats.detection.coco import CocoSource
    from jaxdata.formats.detection.voc import VocSource
    from jaxdata.formats.detection.yolo import YoloSource
    from jaxdata.formats.folder.source import FolderSource
    from jaxdata.formats.idx import IdxSource, read_idx
    from jaxdata.formats.lists import ListSource
    from jaxdata.formats.pack.source import PackedSource
    from jaxdata.formats.parquet.source import ParquetSource
    from jaxdata.formats.segmentation import SegmentationSource
    from jaxdata.formats.sequence_files import SequenceFileSource
    from jaxdata.formats.tfrecord.source import TFRecordSource
    from jaxdata.formats.videos import VideoSource
    from jaxdata.formats.webdataset import WebDatasetSource
    from jaxdata.loader import Loader
    from jaxdata.sources.clips import clips
    from jaxdata.sources.concat import concat, mix
    from jaxdata.sources.external import ExternalSource
    from jaxdata.sources.views import split, subset, with_fields

__version__ = "0.1.0"

__all__ = [
    "ArraySource",
    "CifarSource",
    "CocoSource",
    "DataError",
    "ExternalSource",
    "FolderSource",
    "IdxSource",
    "ListSource",
    "Loader",
    "PackedSource",
    "ParquetSource",
    "RayExecutor",
    "SegmentationSource",
    "SequenceFileSource",
    "TFRecordSource",
    "VideoSource",
    "VocSource",
    "WebDatasetSource",
    "YoloSource",
    "clips",
    "concat",
    "fields",
    "index",
    "load",
    "mix",
    "ops",
    "pack",
    "read_idx",
    "samplers",
    "show",
    "split",
    "stats",
    "subset",
    "with_fields",
]

# Imported on first use, so that the command can take charge of Ctrl-C before JAX loads.
_HOMES = {
    "ArraySource": "formats.arrays",
    "CifarSource": "formats.cifar",
    "CocoSource": "formats.detection.coco",
    "DataError": "errors",
    "ExternalSource": "sources.external",
    "FolderSource": "formats.folder.source",
    "IdxSource": "formats.idx",
    "ListSource": "formats.lists",
    "Loader": "loader",
    "PackedSource": "formats.pack.source",
    "ParquetSource": "formats.parquet.source",
    "RayExecutor": "executors.clusters",
    "SegmentationSource": "formats.segmentation",
    "SequenceFileSource": "formats.sequence_files",
    "TFRecordSource": "formats.tfrecord.source",
    "VideoSource": "formats.videos",
    "VocSource": "formats.detection.voc",
    "WebDatasetSource": "formats.webdataset",
    "YoloSource": "formats.detection.yolo",
    "clips": "sources.clips",
    "concat": "sources.concat",
    "index": "datasets.indexing",
    "load": "datasets.loading",
    "mix": "sources.concat",
    "pack": "datasets.packing.writer",
    "read_idx": "formats.idx",
    "show": "drawing.batch",
    "split": "sources.views",
    "stats": "datasets.statistics",
    "subset": "sources.views",
    "with_fields": "sources.views",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(f"jaxdata.{_HOMES[name]}"), name)
        return globals()[name]
    if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"jaxdata.{name}"):
        return importlib.import_module(f"jaxdata.{name}")
    raise AttributeError(f"module 'jaxdata' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
