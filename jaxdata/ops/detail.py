"""A description of what a user's transforms were built from. It is stored, so it never changes."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import os
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxdata.ops.description import as_state, name_of, settings

_MAX_DEPTH, _MAX_ITEMS, _MAX_VALUES = 10, 10_000, 1 << 24


def in_detail(value: Any, depth: int = _MAX_DEPTH) -> str:
    """`as_state`'s text, extended by paths and by the arguments of objects and functions."""
    inner = functools.partial(in_detail, depth=depth - 1)
    if not depth or isinstance(value, type | types.ModuleType):
        return name_of(value)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, enum.Enum | range | np.dtype):
        return str(value)
    if isinstance(value, Mapping):
        items = value.items() if len(value) <= _MAX_ITEMS else ()
        return f"{len(value)} {{{', '.join(sorted(f'{inner(k)}: {inner(v)}' for k, v in items))}}}"
    if isinstance(value, list | tuple):
        return f"{len(value)} [{', '.join(map(inner, value[:_MAX_ITEMS]))}]"
    if isinstance(value, np.ndarray | jax.Array):
        return _array_in_detail(value, depth)
    if not (parts := _parts(value)):
        return as_state(value)
    arguments = (f"{key}={inner(part)}" for key, part in sorted(parts.items()))
    return f"{name_of(value)}({', '.join(arguments)})"


def _array_in_detail(array: Any, depth: int) -> str:
    if array.dtype == object:
        return in_detail(array.tolist(), depth)
    is_plain = isinstance(array, np.ndarray) or (
        array.is_fully_addressable and jax.numpy.issubdtype(array.dtype, np.number)
    )
    # A very large array, such as a mapped file, is sampled at even distances.
    some = np.asarray(array).flat[:: array.size // _MAX_VALUES + 1] if is_plain else None
    return f"{array.dtype}{list(array.shape)} {as_state(some)}"


def _parts(value: Any) -> dict[str, Any]:
    """The values that a function or an object was built from, by name."""
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, types.MethodType):
        return {"self": value.__self__}
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if dataclasses.is_dataclass(value):
        if type(value).__module__.startswith("jaxdata."):
            return settings(value)
        given = (field.name for field in dataclasses.fields(value) if field.compare and field.init)
        return {name: getattr(value, name, None) for name in given}
    # Only attributes named like arguments count. Others may be counters or caches, which vary.
    code, own = getattr(type(value).__init__, "__code__", None), getattr(value, "__dict__", {})
    arguments = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount] if code else ()
    return {key: part for key, part in own.items() if key.lstrip("_") in arguments}


def _function_parts(function: types.FunctionType) -> dict[str, Any]:
    parts = {"defaults": function.__defaults__} if function.__defaults__ else {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the cell is still empty
            if not isinstance(cell.cell_contents, list | dict | set):  # these often grow in a run
                parts[name] = cell.cell_contents
    return parts | (function.__kwdefaults__ or {})
