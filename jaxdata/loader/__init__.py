"""Turns this host's rows into global `jax.Array`s, built ahead and handed out in order."""

from jaxdata.loader.iterator import LoaderIterator
from jaxdata.loader.loader import Loader

__all__ = ["Loader", "LoaderIterator"]
