"""Image input for JAX, where any batch is a pure function of data, seed and step."""

import importlib
from typing import Any

from jaxdata import fields, ops
from jaxdata.datasets.loading import load
from jaxdata.datasets.packing.writer import pack
from jaxdata.datasets.statistics import stats
from jaxdata.errors import DataError
from jaxdata.loader import Loader
from jaxdata.sources.formats.arrays import ArraySource
from jaxdata.sources.formats.cifar import CifarSource
from jaxdata.sources.formats.external import ExternalSource
from jaxdata.sources.formats.folder.source import FolderSource
from jaxdata.sources.formats.idx import IdxSource, read_idx
from jaxdata.sources.formats.lists.source import ListSource
from jaxdata.sources.formats.pack.source import PackedSource
from jaxdata.sources.formats.sequence.source import SequenceFileSource
from jaxdata.sources.subset import split, subset

__version__ = "0.1.0"

__all__ = [
    "ArraySource",
    "CifarSource",
    "DataError",
    "ExternalSource",
    "FolderSource",
    "IdxSource",
    "ListSource",
    "Loader",
    "PackedSource",
    "SequenceFileSource",
    "fields",
    "load",
    "ops",
    "pack",
    "read_idx",
    "split",
    "stats",
    "subset",
]


def __getattr__(name: str) -> Any:
    if name == "training":  # it imports Flax and Orbax, which loading data does not need
        return importlib.import_module("jaxdata.training")
    raise AttributeError(f"module 'jaxdata' has no attribute {name!r}")
