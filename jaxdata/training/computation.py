"""A checksum of what a user's model computes, which shows whether its code was edited."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import flax
import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from jaxdata.system import sealed
from jaxdata.training import steps, weights

Computation = dict[str, Any]  # plain JSON

# These operations depend on the precision and the mesh, which a run may change.
_IGNORED = ("convert_element_type", "sharding_constraint", "reshard", "optimization_barrier")


def traced(model: Any, shape: list[int], dtype: str) -> Computation | None:
    """Describes what the model computes in eval mode, on images of this shape and dtype.

    Returns None if the model fails on them. The first training step then reports the error.
    """
    with contextlib.suppress(Exception):
        program = jax.make_jaxpr(lambda arrays, images: steps.eval_logits(model, arrays, images))(
            weights.of_model(model), jax.ShapeDtypeStruct(tuple(shape), dtype)
        )
        graph = sealed.checksum(_results(program.jaxpr))[:16]
        return {"shape": shape, "dtype": dtype, "tracer": _tracer(), "graph": graph}
    return None


def has_changed(saved: Computation | None, model: Any) -> bool:
    """Whether `model` computes something other than what `saved` describes.

    It is False under other library versions or devices, whose traces cannot be compared.
    """
    if saved is None or saved["tracer"] != _tracer():
        return False
    now = traced(model, saved["shape"], saved["dtype"])
    return now is not None and now["graph"] != saved["graph"]


def _tracer() -> str:
    devices = f"{jax.device_count()} {jax.default_backend()} devices"
    widest = jax.dtypes.canonicalize_dtype(np.float64)
    return f"JAX {jax.__version__}, Flax {flax.__version__}, {devices}, {widest}"


def _results(program: Jaxpr, inputs: Sequence[str] | None = None) -> list[str]:
    """A checksum for each of a program's results, of the operations that lead to it."""
    inputs = inputs or [f"input {number}" for number in range(len(program.invars))]
    known = dict(zip(program.invars, inputs, strict=True))

    def of(value: Any) -> str:
        if isinstance(value, Literal):
            return str(np.asarray(value.val).tolist())
        return known.get(value, "constant")

    for equation in program.eqns:
        name, params, outputs = equation.primitive.name, equation.params, equation.outvars
        given, inner = list(map(of, equation.invars)), list(_programs_in(tuple(params.values())))
        if name in _IGNORED:
            results = given
        elif name != "scan" and [len(own.invars) for own in inner] == [len(given)]:
            results = _results(inner[0], given)  # so that adding a jit or a remat changes nothing
        else:
            settings = {key: value for key, value in params.items() if _is_setting(key, value)}
            whole = [name, given, settings, list(map(_results, inner))]
            shapes = (getattr(value.aval, "shape", None) for value in outputs)
            results = [sealed.checksum([whole, *own]) for own in enumerate(shapes)]
        known.update(zip(outputs, results, strict=False))
    return list(map(of, program.outvars))


def _is_setting(key: str, value: Any) -> bool:
    """Whether an operation's parameter affects its result, as axes, strides and powers do."""
    if isinstance(value, tuple):
        return all(_is_setting(key, part) for part in value)
    return isinstance(value, int | np.integer) and key != "unroll"


def _programs_in(parameter: Any) -> Iterator[Jaxpr]:
    """The programs inside a parameter, such as a loop's body or a condition's branches."""
    if isinstance(parameter, tuple):
        yield from itertools.chain.from_iterable(map(_programs_in, parameter))
    elif isinstance(program := getattr(parameter, "jaxpr", parameter), Jaxpr):
        yield program
