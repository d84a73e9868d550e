"""Orders for `Loader(sampler=)`. The loader's own shuffles are samplers too."""

from jaxdata.samplers.buckets import Buckets
from jaxdata.samplers.classes import Classes

__all__ = ["Buckets", "Classes"]
