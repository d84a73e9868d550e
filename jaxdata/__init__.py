"""Image input for JAX, where any batch is a pure function of data, seed and step."""

import importlib
from typing import Any

from jaxdata import ops
from jaxdata.datasets.layouts import load
from jaxdata.datasets.packing import pack
from jaxdata.datasets.statistics import stats
from jaxdata.errors import DataError
from jaxdata.loader import Loader
from jaxdata.sources.array import ArraySource
from jaxdata.sources.cifar import CifarSource
from jaxdata.sources.external import ExternalSource
from jaxdata.sources.folder import FolderSource
from jaxdata.sources.idx import IdxSource, read_idx
from jaxdata.sources.list_file import ListSource
from jaxdata.sources.packed import PackedSource
from jaxdata.sources.sequence import SequenceFileSource
from jaxdata.sources.views import split, subset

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
