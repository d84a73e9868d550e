"""Compiles and caches Numba kernels. Import this, and any module with kernels, lazily.

With `JAXDATA_CHECK_KERNELS=1`, every access to memory is checked, and a bad one raises
`IndexError`. Kernels cannot use `:=`, which Numba fails to type.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import os
import pathlib
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import filelock
import llvmlite.binding
import numba
from numba import types
from numba.core import cgutils, event
from platformdirs import user_cache_dir

_F = TypeVar("_F", bound=Callable[..., Any])

_CHECKED = os.environ.get("JAXDATA_CHECK_KERNELS") == "1"
_PACKAGE = pathlib.Path(__file__).parent.parent
_OPTIONS: dict[str, Any] = {
    "boundscheck": _CHECKED,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_FILES_OF_CONSTANTS = ("imaging/pixels.py", "imaging/orientation.py")  # which kernels bake in
_DONE = "done"  # a file that is made in a kernel's folder once its compiled code is stored
_COMPILER = """
import importlib, os, sys
os.nice(10)
_, module, name, *sys.path = sys.argv
getattr(importlib.import_module(module), name).load()
"""
_starting = threading.Lock()


def reads(element: Any, axes: int = 1) -> Any:
    """The type of a contiguous array that a kernel only reads."""
    return types.Array(element, axes, "C", readonly=True)


def writes(element: Any, axes: int = 1) -> Any:
    """The type of a contiguous array that a kernel writes to."""
    return types.Array(element, axes, "C")


def helper(function: _F, **options: bool) -> _F:
    """Makes a function callable from kernels only. It cannot allocate, and counts no references."""
    build = numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS, **options)
    return cast(_F, build(function))


def allocating(function: _F) -> _F:
    """Like `helper`, for a function that makes arrays."""
    return cast(_F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: _F) -> _F:
    """Like `helper`, for a function that must be inlined into its callers."""
    return helper(function, forceinline=True)


class _Kernel:
    """A function that is compiled, or loaded from the cache, at its first call."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._arguments = function, arguments
        self._compiled: Any = None
        self._compiler: threading.Thread | None = None

    def __call__(self, *values: Any) -> Any:
        return (self._compiled or self.load())(*values)

    def load(self) -> Any:
        with numba.core.compiler_lock.global_compiler_lock:
            self._compiled = self._compiled or _load(self._function, self._arguments)
        return self._compiled

    def is_ready(self) -> bool:
        if self._compiled or (folder := _cache_folder()) is None:
            return True  # without a cache, no other process could pass its work on
        if (folder / self._function.__name__ / _DONE).exists():
            return True
        with _starting:
            if self._compiler is None:
                self._compiler = _compile_elsewhere(self._function)
        return not self._compiler.is_alive()  # after a failure, compiling here shows the error


def kernel(*arguments: Any) -> Callable[[_F], _F]:
    """A decorator that makes a function a kernel, which Python calls and which releases the GIL.

    `arguments` are the Numba types of its arguments.
    """

    def decorate(function: _F) -> _F:
        return cast(_F, _Kernel(function, arguments))

    return decorate


def is_ready(function: Callable[..., Any]) -> bool:
    """Whether a kernel can be called without a long wait. If not, another process compiles it."""
    return cast(_Kernel, function).is_ready()


def compile_all() -> pathlib.Path:
    """Compiles every kernel that is not in the cache, and returns where they are kept."""
    if (folder := _cache_folder()) is None:
        raise OSError("no cache is writable and private; set NUMBA_CACHE_DIR to a folder of yours")
    for file in _files_of_kernels():
        name = ".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts)
        for value in vars(importlib.import_module(name)).values():
            if isinstance(value, _Kernel):
                value.load()
    return folder


def _compile_elsewhere(function: Callable[..., Any]) -> threading.Thread:
    """Compiles a kernel into the cache in another process, since compiling holds the GIL.

    The thread that is returned lives as long as that process. Nothing waits for either at exit.
    """
    command = sys.executable, "-c", _COMPILER, function.__module__, function.__name__, *sys.path

    def run() -> None:
        with contextlib.suppress(OSError):
            nothing = subprocess.DEVNULL
            subprocess.run(command, stdin=nothing, stdout=nothing, stderr=nothing, process_group=0)

    (thread := threading.Thread(target=run, daemon=True)).start()
    return thread


def address(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: int) -> Any:
    """A pointer to `count` elements from `array.flat[at]`, for use in an intrinsic."""
    fields = context.make_array(kind)(context, builder, array)
    if _CHECKED:
        for element in (at, builder.add(at, at.type(count - 1))):
            cgutils.do_boundscheck(context, builder, element, fields.nitems)
    return builder.gep(fields.data, [at])


def _load(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Loads a kernel from the cache, or compiles it, into the cache if there is one."""
    build = functools.partial(numba.njit, [arguments], nogil=True, **_OPTIONS)
    with event.install_listener("numba:compile", _Announcer()):
        if (folder := _cache_folder()) is not None:
            own, before = folder / function.__name__, numba.config.CACHE_DIR
            try:
                # Processes that start together wait for one of them to compile.
                with filelock.FileLock(own.with_suffix(".lock")):
                    numba.config.CACHE_DIR = str(own)
                    compiled = build(cache=True)(function)
                    (own / _DONE).touch()
                    return compiled
            except Exception:  # a damaged cache can raise anything; a real error recurs below
                shutil.rmtree(own, ignore_errors=True)
            finally:
                numba.config.CACHE_DIR = before
        return build()(function)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Tells the user when Numba starts to compile."""

    def on_start(self, _: Any) -> None:
        _announce()

    def on_end(self, _: Any) -> None:
        pass


@functools.cache
def _announce() -> None:
    folder = _cache_folder()
    kept = (
        f"once; they are kept in {folder}"
        if folder
        else "for this process: no cache is writable and private"
    )
    print(f"jaxdata: compiling its kernels {kept}", file=sys.stderr, flush=True)


@functools.cache
def _cache_folder() -> pathlib.Path | None:
    """The folder for compiled kernels, or None if no folder is both writable and private.

    Its name is a hash of the compiler, the CPU and every file with kernel code. Numba's own check
    would miss a change to a helper in another file.
    """
    cpu = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    target = cpu, numba.config.CPU_NAME, numba.config.CPU_FEATURES
    key = hashlib.sha256(repr((numba.__version__, sys.version, target, _CHECKED)).encode())
    for file in (*_files_of_kernels(), *(_PACKAGE / name for name in _FILES_OF_CONSTANTS)):
        key.update(file.read_bytes())
    # Numba's files are pickles, which run code, so they stay out of the cache that hosts may share.
    roots = numba.config.CACHE_DIR, _PACKAGE / "__pycache__", user_cache_dir("jaxdata-kernels")
    for root in filter(None, roots):
        with contextlib.suppress(OSError):
            (own := pathlib.Path(root).resolve() / f"kernels-{os.geteuid()}").mkdir(
                0o700, True, True
            )
            if _is_private(own):
                (folder := own / key.hexdigest()[:16]).mkdir(exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
                return folder
    return None


def _files_of_kernels() -> list[pathlib.Path]:
    files = sorted(_PACKAGE.rglob("*.py"))
    return [file for file in files if b"system.kernels import" in file.read_bytes()]


def _is_private(folder: pathlib.Path) -> bool:
    """Whether only this user can write to `folder`, and no parent lets everyone replace it."""
    own, modes = folder.lstat(), [parent.stat().st_mode for parent in folder.parents]
    is_open = any(mode & stat.S_IWOTH and not mode & stat.S_ISVTX for mode in modes)
    is_own = stat.S_ISDIR(own.st_mode) and own.st_uid == os.geteuid()
    return is_own and not own.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_open
