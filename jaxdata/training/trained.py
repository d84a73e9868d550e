"""Uses what a run has saved."""

from __future__ import annotations

import pathlib
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from jaxdata.errors import DataError
from jaxdata.system import storage
from jaxdata.training import checkpoints, experiment, hosts, steps, weights
from jaxdata.training.config import checked
from jaxdata.training.data import Data, eval_loader, open_splits
from jaxdata.training.resnet import ResNet


class Trained(NamedTuple):
    model: ResNet
    classes: list[str]
    eval_ops: list[Any] | None


def load(workdir: storage.PathLike, *, dtype: Any = "float32") -> Trained:
    """The latest model of a run, in eval mode, with its class names and evaluation ops.

    Open images for it with `color=model.color`.
    """
    folder = pathlib.Path(workdir).expanduser()
    saved = experiment.read(folder)
    if (restored := checkpoints.restore(folder)) is None:
        raise DataError("this run has no checkpoint yet", folder)
    arrays = {name.partition(".")[2]: array for name, array in restored[0].items()}
    model = weights.with_weights(weights.abstract_resnet(**saved["model"], dtype=dtype), arrays)
    model.eval()
    try:
        eval_ops = experiment.decode_ops(saved["eval_ops"])
    except LookupError as name:
        warnings.warn(f"eval_ops is None, because {name} is not one of jaxdata's ops", stacklevel=2)
        eval_ops = None
    return Trained(model, saved["classes"], eval_ops)


def evaluate(config: ConfigDict | Mapping[str, Any], workdir: storage.PathLike) -> dict[str, float]:
    """Scores a run's latest model on the evaluation split of `config`. It writes nothing."""
    config = checked(config)
    model, classes, eval_ops = load(workdir, dtype=config.dtype)
    hosts.wait_for_all()  # while they are still in step
    train, source, _, is_held_out = open_splits(config.data)
    if train.classes != classes or train.color not in (None, model.color):
        raise DataError(f"it has other classes or colours than {workdir}", config.data.source)
    saved = experiment.read(pathlib.Path(workdir).expanduser())
    if is_held_out and source.digest() != saved["eval_data"]:
        warnings.warn(
            f"this is not the holdout of {workdir}, since the examples or data.holdout have "
            "changed. The model may have been trained on these images",
            stacklevel=2,
        )
    loader = eval_loader(source, eval_ops or Data.open(config).eval_ops, config)
    arrays = hosts.from_first(weights.of_model(model))
    return steps.make_evaluation(model, loader, config.loss)(arrays)
