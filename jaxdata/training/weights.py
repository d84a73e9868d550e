"""Trees of arrays as flat dicts with dotted names, which is how files hold them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

T = TypeVar("T")
Model = TypeVar("Model", bound=nnx.Module)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def flatten(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten(like: T, arrays: Mapping[str, Any]) -> T:
    """A tree shaped as `like`, with its leaves from `arrays`, which may lack the empty ones."""
    if unused := sorted(arrays.keys() - flatten(like).keys()):
        raise ValueError(f"the code makes another model than the saved one: it has no {unused[0]}")

    def pick(path: Any, leaf: Any) -> Any:
        array = arrays.get(_name(path), None if leaf.size else leaf)
        if array is None or array.shape != leaf.shape:
            raise ValueError(f"the weights have no {_name(path)} of shape {leaf.shape}")
        return array

    tree: T = jax.tree.map_with_path(pick, like)
    return tree


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _plain(leaf: Any) -> Any:
    """`leaf` as an array that a file can hold: a random key becomes its numbers."""
    leaf = leaf if hasattr(leaf, "dtype") else jnp.asarray(leaf)
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def of_model(model: nnx.Module, kind: Any = ...) -> dict[str, Any]:
    return flatten(jax.tree.map(_plain, nnx.to_pure_dict(nnx.state(model, kind))))


def with_weights(model: Model, arrays: Mapping[str, Any]) -> Model:
    """A copy of `model` that holds `arrays`. A model without random keys may be abstract."""

    def restored(leaf: Any, array: Any) -> Any:
        if _is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf))
        return jnp.asarray(array)

    graph, state = nnx.split(model)
    own = nnx.to_pure_dict(state)
    return nnx.merge(
        graph, jax.tree.map(restored, own, unflatten(jax.tree.map(_plain, own), arrays))
    )
