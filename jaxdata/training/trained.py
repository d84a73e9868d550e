"""Uses what a run has saved."""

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
    model: Any
    classes: list[str]
    eval_ops: list[Any] | None


def load(
    workdir: storage.PathLike, *, dtype: Any = "float32", model_fn: ModelFn | None = None
) -> Trained:
    """The latest model of a run, in eval mode, with its class names and evaluation ops.

    Args:
        workdir: The run's work directory.
        dtype: What a ResNet computes in. Open images for one with `color=model.color`.
        model_fn: That of the run's config, if it had one. It gets the saved `model_options`.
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

    A holdout is refused unless the run held out all of it. With `data.holdout=None`, it is the
    run's own, whatever has been added to the data since.

    Args:
        config: Any fields of `default_config()`.
        workdir: The run's work directory, which it does not write to.
        report: A `.json` file for each class's precision and recall, and the confusion matrix.
            That is also drawn, in a `.png` file of the same name.
    """
    config = checked(config)
    saved = Saved(workdir, config.dtype, config.model_fn)
    hosts.wait_for_all()  # while they are still in step
    source = (splits := saved.splits_to_score(config.data)).evaluation
    if report is not None:
        files = reports.outputs(report, splits.paths.plus(saved.data_paths(config)))
        labels = reports.single_labels(source.labels)
    loader = eval_loader(source, saved.eval_ops(config), config)
    arrays = hosts.from_first(weights.of_model(saved.model))
    scores = steps.make_evaluation(saved.model, loader, config.loss)(arrays)
    if report is not None:
        pairs = [
            (labels[p.indices[p.mask]], p.classes[p.mask, 0]) for p in predict(saved, loader, 1)
        ]
        true, predicted = map(np.concatenate, zip(*pairs, strict=True))
        if hosts.is_first():
            reports.write(files, scores, saved.classes, true, predicted)
    return scores
