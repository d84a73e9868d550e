"""The versions and settings that decide a batch's bits, which a worker must share with its host."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import importlib.util
import pathlib
import platform
import sys
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from PIL import Image, ImageFile, features

_T = TypeVar("_T")

# These settings change the results of a transform that uses JAX.
JAX_SETTINGS = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable")

_LIBRARIES = (
    *("numpy", "numba", "jax", "grain", "PIL", "cv2", "simplejpeg", "tifffile"),
    *("imagecodecs", "pillow_heif"),  # these decide which files are readable
)
_IF_IMPORTED = ("av", "pycocotools")  # data that needs these cannot be opened without them
_CODECS_OF_PILLOW = ("libjpeg_turbo", "jpg_2000", "libtiff", "webp", "avif")
_MISSING = "none"

Builds = dict[str, str]


def of_host() -> Builds:
    """The builds that this process asks of its workers."""
    return _builds([*_LIBRARIES, *(name for name in _IF_IMPORTED if name in sys.modules)])


def differences(host: Builds) -> list[str]:
    """A phrase for each build in which this process differs from the host."""
    own = _builds([name for name in (*_LIBRARIES, *_IF_IMPORTED) if name in host])
    return [
        f"{name} is {own.get(name, _MISSING)} there and {build} here"
        for name, build in host.items()
        if own.get(name) != build
    ]


def _builds(libraries: list[str]) -> Builds:
    import jax

    return {
        "jaxdata": _own_build(),
        "Python": ".".join(platform.python_version_tuple()[:2]),
        "the kind of CPU": platform.machine(),
        **{name: _version(name) for name in libraries},
        **{f"Pillow's {name}": features.version(name) or _MISSING for name in _CODECS_OF_PILLOW},
        **{name.upper(): str(getattr(jax.config, name)) for name in JAX_SETTINGS},
    }


@functools.cache
def _own_build() -> str:
    """The version with a checksum of the code, since many commits share one version."""
    import jaxdata

    checksum = 0
    for file in sorted(pathlib.Path(jaxdata.__file__).parent.rglob("*.py")):
        checksum = zlib.crc32(file.read_bytes(), checksum)
    return f"{jaxdata.__version__} (code {checksum:08x})"


def _version(library: str) -> str:
    if importlib.util.find_spec(library) is None:
        return _MISSING
    module = importlib.import_module(library)
    return str(getattr(module, "__version__", None) or importlib.metadata.version(library))


def with_pillows_settings(load: Callable[[], _T]) -> Callable[[], _T]:
    """`load`, which first gives its process the settings that decide what Pillow can read here."""
    limits = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    return functools.partial(_set_and_call, limits, load)


def _set_and_call(limits: tuple[Any, bool], load: Callable[[], _T]) -> _T:
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = limits
    return load()
