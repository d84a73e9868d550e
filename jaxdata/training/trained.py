"""`load` and `evaluate`, which use a run's latest model."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxdata.system import storage
from jaxdata.training import hosts, steps, weights
from jaxdata.training import report as reports
from jaxdata.training.config import checked
from jaxdata.training.data import eval_loader
from jaxdata.training.models import ModelFn
from jaxdata.training.predictions import predict
from jaxdata.training.saved import Saved


class Trained(NamedTuple):
    """A run's model, its class names, and the ops that prepare images for it."""

    model: Any
    classes: list[str]
    eval_ops: list[Any] | None


def load(
    workdir: storage.PathLike, *, dtype: Any = "float32", model_fn: ModelFn | None = None
) -> Trained:
    """Returns a run's latest model, in eval mode, with its class names and evaluation ops.

    Open images for a ResNet with `color=model.color`.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import training
        >>> config = {"steps": 1, "batch_size": 8, "data": {"source": "photos", "image_size": 8}}
        >>> workdir = training.train(config, "run")
        resnet8 on 12 examples ...
        >>> model, classes, eval_ops = training.load(workdir)
        >>> batch = jd.Loader(jd.load("photos/val"), eval_ops, batch_size=8)[0]
        >>> classes, model(batch["image"]).shape
        (['ant', 'bee', 'cat'], (8, 3))

    Args:
        workdir: The run's work directory.
        dtype: The type that a ResNet computes in.
        model_fn: The `model_fn` of the run's config, if it had one. It is called with the saved
            `model_options`.

    Returns:
        A named tuple of `model`, `classes` and `eval_ops`. `eval_ops` is None, with a warning, if
        the run evaluated with a transform of your own.
    """
    saved = Saved(workdir, dtype, model_fn)
    if (eval_ops := saved.known_eval_ops()) is None:
        warnings.warn("eval_ops is None, because one of them is not jaxdata's", stacklevel=2)
    return Trained(saved.model, saved.classes, eval_ops and saved.checking_pixels(eval_ops))


def evaluate(
    config: ConfigDict | Mapping[str, Any],
    workdir: storage.PathLike,
    *,
    report: storage.PathLike | None = None,
) -> dict[str, float]:
    """Scores a run's latest model on the evaluation split of `config`.

    A holdout is refused if it has examples that the run did not hold out. With
    `data.holdout=None`, the run's own holdout is scored, even if the data has grown since.

    Example:
        >>> from jaxdata import training
        >>> config = {"steps": 1, "batch_size": 8, "data": {"source": "photos", "image_size": 8}}
        >>> workdir = training.train(config, "run")
        resnet8 on 12 examples ...
        >>> scores = training.evaluate(config, workdir)
        >>> scores["eval_examples"], scores["eval_accuracy_top5"]
        (6, 1.0)

    Args:
        config: Any fields of `default_config()`. The kind of loss is always the run's own.
        workdir: The run's work directory. Nothing is written to it.
        report: A `.json` file for each class's precision and recall, and the confusion matrix.
            The matrix is also drawn, in a `.png` file of the same name.

    Returns:
        A dict of "eval_accuracy", "eval_accuracy_top5", "eval_loss" and "eval_examples".
    """
    config = checked(config)
    saved = Saved(workdir, config.dtype, config.model_fn)
    hosts.wait_for_all()  # before opening the data, which may take one host much longer
    source = (splits := saved.splits_to_score(config.data)).evaluation
    if report is not None:
        files = reports.outputs(report, splits.paths.plus(saved.data_paths(config)))
        labels = reports.single_labels(source.labels)
    loader = eval_loader(source, saved.eval_ops(config), config)
    arrays = hosts.from_first(weights.of_model(saved.model))
    scores = steps.make_evaluation(saved.model, loader, saved.loss)(arrays)
    if report is not None:
        pairs = [
            (labels[p.indices[p.mask]], p.classes[p.mask, 0]) for p in predict(saved, loader, 1)
        ]
        true, predicted = map(np.concatenate, zip(*pairs, strict=True))
        if hosts.is_first():
            reports.write(files, scores, saved.classes, true, predicted)
    return scores
