"""A run's model, a ResNet or the user's own, and the description from which it is built again."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

from flax import nnx
from ml_collections import ConfigDict

from jaxdata.datasets.inspection import color_of
from jaxdata.datasets.recipes import is_small
from jaxdata.imaging.pixels import NATIVE
from jaxdata.ops.description import as_state
from jaxdata.ops.detail import in_detail
from jaxdata.system import sealed
from jaxdata.training import pretrained, weights
from jaxdata.training.data import Data
from jaxdata.training.resnet import ResNet, abstract_resnet

ModelFn = Callable[..., nnx.Module]
_Description = dict[str, Any]


def first_model(config: ConfigDict, data: Data) -> tuple[Any, _Description]:
    """Returns the model to start from, and its description. For a ResNet it sets `config.model`."""
    description = {"num_classes": len(data.classes), "color": color_of(data.train)}
    if config.model_fn is None:
        return _first_resnet(config, data, description)
    model = _own_model(config.model_fn, len(data.classes), config.model_options, config.seed)
    shapes = {name: [str(a.dtype), *a.shape] for name, a in weights.of_model(model).items()}
    return model, {
        **description,
        "name": as_state(_unwrapped(config.model_fn)).partition("(")[0].strip("<>"),
        "model_fn": in_detail(config.model_fn),
        "options": {name: _as_python(name, value) for name, value in config.model_options.items()},
        "shapes": sealed.checksum(shapes)[:8],
    }


def _as_python(name: str, value: Any) -> str:
    """A model option as a Python literal. JSON would turn a tuple into a list."""
    try:
        if ast.literal_eval(repr(value)) == value:
            return repr(value)
    except (ValueError, SyntaxError):
        pass
    raise TypeError(
        f"model_options are saved, so they must be Python literals. "
        f"{name} is {value!r:.80}; give that with functools.partial"
    )


def _unwrapped(model_fn: ModelFn) -> Any:
    return _unwrapped(model_fn.func) if isinstance(model_fn, functools.partial) else model_fn


def _own_model(
    model_fn: ModelFn, num_classes: int, options: dict[str, Any], seed: int
) -> nnx.Module:
    maker = _unwrapped(model_fn)
    if isinstance(maker, type):  # NNX hides a class's own signature
        maker = maker.__init__  # type: ignore[misc]
    rngs = inspect.signature(maker).parameters.get("rngs")
    if rngs is not None and rngs.kind != rngs.POSITIONAL_ONLY:  # as NNX's own modules take it
        model = model_fn(num_classes, rngs=nnx.Rngs(seed), **options)
    else:
        model = model_fn(num_classes, nnx.Rngs(seed), **options)
    if not isinstance(model, nnx.Module):
        raise TypeError(f"model_fn must return an NNX module, not {type(model).__name__}")
    model.train()
    return model


def _first_resnet(
    config: ConfigDict, data: Data, common: _Description
) -> tuple[ResNet, _Description]:
    if common["color"] == NATIVE:
        raise ValueError("our ResNets take 1 or 3 channels. For other channels, use a model_fn")
    small = is_small(data.measured.size) and not config.pretrained
    name = config.model or ("resnet8" if small else "resnet18")
    arrays: dict[str, Any] = {}
    if config.pretrained:
        name, arrays = pretrained.read(config.pretrained)
        if config.model not in (None, name):
            raise ValueError(f"model is {config.model}, but {config.pretrained} is a {name}")
        stem = arrays["conv1.kernel"]
        by_color = {"rgb": stem, "bgr": stem[:, :, ::-1], "gray": stem.sum(axis=2, keepdims=True)}
        arrays["conv1.kernel"] = by_color[common["color"]]
        del arrays["fc.kernel"], arrays["fc.bias"]
    config.model = name
    arguments: _Description = {"name": name, **common, "small_images": small}
    model = ResNet(**arguments, dtype=config.dtype, rngs=nnx.Rngs(config.seed))
    return weights.with_weights(model, weights.of_model(model) | arrays), arguments


def rebuilt(
    description: _Description,
    arrays: dict[str, Any],
    dtype: Any,
    model_fn: ModelFn | None,
    seed: int,
) -> Any:
    """Builds the described model with a checkpoint's `arrays`, in eval mode."""
    name, is_own = description["name"], "model_fn" in description
    if is_own != (model_fn is not None):
        advice = "Pass it as model_fn=, or the run's --config" if is_own else "It takes no model_fn"
        raise ValueError(f"this run's model is {'made by' if is_own else 'a'} {name}. {advice}")
    model: Any
    if model_fn is None:
        model = abstract_resnet(**description, dtype=dtype)
    else:
        options = {key: ast.literal_eval(text) for key, text in description["options"].items()}
        model = _own_model(model_fn, description["num_classes"], options, seed)
    model = weights.with_weights(model, arrays)
    if is_own and (now := in_detail(model_fn)) != (then := description["model_fn"]):
        problem = f"model_fn is {now:.300}, but this run was trained with {then:.300}"
        raise ValueError(f"{problem}. Pass that function, under that name and with those arguments")
    model.eval()
    return model
