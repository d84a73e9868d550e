"""Trees of arrays as flat dicts with dotted names, which is how files hold them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

from jaxdata.training.resnet import ResNet

T = TypeVar("T")


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def flatten(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten(like: T, arrays: Mapping[str, Any]) -> T:
    """A tree shaped as `like`, with the leaves that `arrays` names."""

    def pick(path: Any, leaf: Any) -> Any:
        array = arrays.get(_name(path))
        if array is None or array.shape != leaf.shape:
            raise ValueError(f"the weights have no {_name(path)} of shape {leaf.shape}")
        return array

    tree: T = jax.tree.map_with_path(pick, like)
    return tree


def of_model(model: nnx.Module, kind: Any = nnx.Variable) -> dict[str, Any]:
    return flatten(nnx.to_pure_dict(nnx.state(model, kind)))


def with_weights(model: ResNet, arrays: Mapping[str, Any]) -> ResNet:
    """A copy of `model`, which may be abstract, that holds `arrays`."""
    graph, state = nnx.split(model)
    values = jax.tree.map(jnp.asarray, unflatten(nnx.to_pure_dict(state), arrays))
    return nnx.merge(graph, values)


def abstract_resnet(**arguments: Any) -> ResNet:
    """A model that has only the shapes of its weights."""
    return nnx.eval_shape(lambda: ResNet(**arguments, rngs=nnx.Rngs(0)))
