"""The config's fields and their checks, and the copy of it in a work directory."""

from __future__ import annotations

import json
import pathlib
from collections.abc import Mapping
from typing import Any

from flax import nnx
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxdata.datasets.named import SAMPLE
from jaxdata.errors import DataError
from jaxdata.ops.description import as_state
from jaxdata.system import checks, storage
from jaxdata.system.secrets import without_secrets
from jaxdata.training import holdout
from jaxdata.training.resnet import ARCHITECTURES
from jaxdata.training.workdirs import NOT_A_RUN

_TUPLES = ("mean", "std", "sources", "shares")


def default_config() -> ConfigDict:
    """Returns a `ConfigDict` with every field of a training run, at its default.

    The config is locked, so setting a mistyped field is an error.

    Example:
        >>> from jaxdata import training
        >>> config = training.default_config()
        >>> config.data.source = "photos"
        >>> config.epochs, config.batch_size, config.optimizer
        (8, 64, 'sgd')
        >>> config.epoch = 20
        Traceback (most recent call last):
        AttributeError: ...
    """
    config = ConfigDict(convert_dict=False)
    config.seed = 0
    config.epochs = 8
    config.steps = placeholder(int)  # the run's length, in place of epochs
    config.batch_size = 64  # over all devices of all hosts
    config.model = placeholder(str)  # by default resnet8 for small images, and resnet18 for others
    config.pretrained = placeholder(str)  # what `load_pretrained` takes; the head starts anew
    config.dtype = "float32"  # or "bfloat16"
    # A function (num_classes, rngs, **model_options) -> an NNX module. It takes the place of
    # model, pretrained and dtype.
    config.model_fn = placeholder(object)
    config.model_options = {}

    config.optimizer = "sgd"  # with Nesterov momentum; or "adamw", or "lamb" as timm has it
    config.learning_rate = 0.1  # at its peak, after which it falls along a cosine
    config.warmup_epochs = 1.0
    config.warmup_steps = placeholder(int)  # in place of warmup_epochs
    config.momentum = 0.9
    config.weight_decay = 5e-4  # on kernels only
    config.loss = "softmax"  # or "sigmoid", which suits several labels an image
    config.label_smoothing = 0.1

    config.log_every = 10  # steps
    config.checkpoint_every = 1000  # steps
    config.eval_every = 1  # epochs
    config.eval_every_steps = placeholder(int)  # in place of eval_every

    data = config.data = ConfigDict(convert_dict=False)
    data.source = SAMPLE  # what `jd.load` takes
    data.options = {}  # for `jd.load`, such as {"color": "gray", "cache": "pixels"}
    data.sources = placeholder(tuple)  # in place of source: each a path, or (path, options)
    data.shares = placeholder(tuple)  # their weights for `jd.mix`; by default they are concatenated
    # The share to evaluate on, where there is no labelled val or test split. For `evaluate`, None
    # stands for the examples that the run held out.
    data.holdout = 0.1
    data.groups = placeholder(str)  # a field; the holdout keeps its equal values together
    data.image_size = placeholder(int)  # by default that of the data, up to 224
    data.mean = placeholder(tuple)  # by default, `jd.stats` of the training split
    data.std = placeholder(tuple)
    data.recipe = placeholder(object)  # (size, mean, std) -> (training ops, evaluation ops)
    # These go to the Loader.
    data.weights = placeholder(str)  # "balanced", or a .npy file of a weight for each example
    data.shuffle_buffer = placeholder(int)  # by default none, or 10,000 for Parquet
    data.repeats = 1
    data.on_error = "raise"
    data.threads = placeholder(int)
    data.processes = 0
    data.ray_address = placeholder(str)  # of a cluster that builds the training batches
    data.dask_address = placeholder(str)
    return config.lock()


def over_defaults(fields: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """Returns the default config, updated with `fields`."""
    config = default_config()
    given = dict(fields.to_dict() if isinstance(fields, ConfigDict) else fields)
    if isinstance(data := given.get("data"), Mapping):  # JSON has no tuples
        lists = {key: tuple(data[key]) for key in _TUPLES if isinstance(data.get(key), list)}
        given["data"] = {**data, **lists}
    try:
        config.update(given)
    except KeyError as error:  # the rest of its message lists every field's object
        raise KeyError(error.args[0].partition(" Other fields")[0]) from None
    return config


def save(config: ConfigDict, workdir: pathlib.Path, recipe: Mapping[str, Any]) -> None:
    """Writes config.json, with the ops in place of the recipe, and without secrets."""
    resolved = config.to_dict()
    resolved["data"]["recipe"] = recipe
    resolved["model_fn"] = config.model_fn and as_state(config.model_fn)
    storage.write_text(
        workdir / "config.json", json.dumps(without_secrets(resolved), indent=1, default=str) + "\n"
    )


def read_saved(workdir: storage.PathLike) -> ConfigDict:
    """Reads a run's config. It lacks the recipe and the model_fn, which are code."""
    file = pathlib.Path(workdir, "config.json").expanduser()
    try:
        saved = json.loads(file.read_text())
        saved["data"]["recipe"] = None
        if file.with_name(holdout.FILE).exists():  # it names the examples, even in changed data
            saved["data"]["holdout"] = None
        return checked(saved | {"model_fn": None, "model_options": {}})
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(NOT_A_RUN, file.parent) from None
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"it is damaged ({error!r}); pass the run's --config", file) from None


def checked(config: ConfigDict | Mapping[str, Any], needs_data: bool = True) -> ConfigDict:
    """Returns a checked copy of `config`, with every field. The Loader checks its own options."""
    whole = over_defaults(config)
    for name in ("epochs", "batch_size", "log_every", "checkpoint_every", "eval_every"):
        checks.integer(name, whole[name])
    for name, least in ("steps", 1), ("warmup_steps", 0), ("eval_every_steps", 1):
        if whole[name] is not None:
            checks.integer(name, whole[name], least)
    for name in ("learning_rate", "warmup_epochs", "weight_decay"):
        checks.number(name, whole[name])
    for name in ("momentum", "label_smoothing"):
        checks.number(name, whole[name], 0, 1)
    if whole.data.holdout is not None:
        checks.number("data.holdout", whole.data.holdout, 0, 1)
    _check_model(whole)
    checks.one_of("optimizer", whole.optimizer, ("sgd", "adamw", "lamb"))
    checks.one_of("loss", whole.loss, ("softmax", "sigmoid"))
    if whole.data.image_size is not None:
        checks.integer("data.image_size", whole.data.image_size)
    if whole.data.sources and whole.data.source not in (SAMPLE, "", None):
        raise ValueError("set either data.source or data.sources")
    if whole.data.shares and len(whole.data.shares) != len(whole.data.sources or ()):
        raise ValueError("data.shares needs one weight for each of data.sources")
    if needs_data and not (whole.data.source or whole.data.sources):
        raise ValueError("this config needs data: add --config.data.source=DIR")
    return whole


def _check_model(config: ConfigDict) -> None:
    checks.one_of("model", config.model, (None, *ARCHITECTURES))
    checks.one_of("dtype", config.dtype, ("float32", "bfloat16"))
    if config.model_fn is None:
        if config.model_options:
            raise ValueError("model_options are for a model_fn, and the config has none")
    elif not callable(config.model_fn) or isinstance(config.model_fn, nnx.Module):
        raise TypeError("model_fn must be a function from (num_classes, rngs) to an NNX module")
    elif config.model or config.pretrained or config.dtype != "float32":
        raise ValueError(
            "model, pretrained and dtype are for the ResNets. Give a model_fn what it needs in "
            "model_options"
        )
