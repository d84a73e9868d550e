"""From a config to sources, ops and loaders."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxdata import ops
from jaxdata.datasets import loading, recipes, statistics
from jaxdata.errors import DataError
from jaxdata.loader import Loader
from jaxdata.ops.base import Size
from jaxdata.sources.base import Source
from jaxdata.sources.subset import split
from jaxdata.system import storage


def open_splits(data: ConfigDict) -> tuple[Source, Source]:
    """What to train on, and what to evaluate on."""
    train = loading.load(data.source, split="train", **data.options)
    if train.labels is None:
        raise DataError("training needs labels, such as one folder for each class", data.source)
    for name in loading.splits(data.source, **data.options)[1:]:
        other = loading.load(data.source, split=name, **data.options)
        if other.labels is None:
            continue
        # Numbered classes end at the largest label, which may differ between splits.
        if other.classes != (train.classes or [])[: len(other.classes or ())]:
            raise DataError(f"its {name} split has other classes than its train split", data.source)
        return train, other
    return split(train, data.holdout)


@dataclasses.dataclass
class Data:
    config: ConfigDict
    train: Source
    evaluation: Source
    size: Size
    train_ops: list[Any]
    eval_ops: list[Any]

    @classmethod
    def open(cls, config: ConfigDict) -> Data:
        """Also fills in the statistics that `config` leaves open."""
        data = config.data
        train, evaluation = open_splits(data)
        if data.mean is None or data.std is None:
            mean, std = statistics.stats(train, on_error=data.on_error, threads=data.threads)
            data.mean, data.std = data.mean or mean, data.std or tuple(s or 1.0 for s in std)
        size = data.image_size or recipes.natural_size(train)
        if data.recipe is not None:
            return cls(config, train, evaluation, size, *data.recipe(size, data.mean, data.std))
        normalize, (first, second) = (
            ops.Normalize(data.mean, data.std),
            recipes.standard_geometry(size),
        )
        return cls(config, train, evaluation, size, [*first, normalize], [*second, normalize])

    def refuse_inside(self, target: storage.PathLike) -> None:
        for dataset in (self.config.data.source, self.train.path):
            storage.refuse_inside(target, dataset)

    @property
    def classes(self) -> list[str]:
        return self.train.classes or []

    @property
    def color(self) -> str:
        return self.train.color or ("gray" if self.train[0]["image"].shape[2] == 1 else "rgb")

    def train_loader(self) -> Loader:
        config, weights = self.config, self.config.data.weights
        return Loader(
            self.train,
            self.train_ops,
            seed=config.seed,
            shuffle=True,
            epochs=config.epochs,
            drop_remainder=len(self.train) >= config.batch_size,
            weights=np.load(weights) if weights and weights.endswith(".npy") else weights,
            repeats=config.data.repeats,
            processes=config.data.processes,
            **_shared_options(config),
        )


def eval_loader(source: Source, eval_ops: list[Any], config: ConfigDict) -> Loader:
    return Loader(source, eval_ops, **_shared_options(config))


def _shared_options(config: ConfigDict) -> dict[str, Any]:
    data = config.data
    return {"batch_size": config.batch_size, "threads": data.threads, "on_error": data.on_error}
