"""A run's data: its splits, ops and loaders, as a config describes them."""

from __future__ import annotations

import dataclasses
from concurrent.futures import Executor
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxdata import ops
from jaxdata.datasets import recipes
from jaxdata.loader import Loader
from jaxdata.sources.base import Source
from jaxdata.system import storage
from jaxdata.training import hosts
from jaxdata.training.measured import Measured
from jaxdata.training.splits import Splits, keep_order_of_classes, open_splits, saved_classes


@dataclasses.dataclass
class Data:
    """The splits of a run, what was measured of their images, and the ops for each."""

    config: ConfigDict
    splits: Splits
    measured: Measured
    train_ops: list[Any]
    eval_ops: list[Any]

    @classmethod
    def open(
        cls, config: ConfigDict, *, resumes: bool = False, workdir: storage.PathLike | None = None
    ) -> Data:
        """Opens the data, and fills in `config.data.mean` and `std` where they are unset."""
        data = config.data
        if resumes and workdir is not None:
            keep_order_of_classes(data, hosts.json_from_first(saved_classes(workdir)))
        splits = open_splits(data)
        measured = Measured.of(splits.train, config)
        if resumes:
            measured = measured.as_first_measured(workdir, data)
        data.mean, data.std = measured.mean, measured.std
        if data.recipe is not None:
            return cls(config, splits, measured, *data.recipe(measured.size, data.mean, data.std))
        normalize = ops.Normalize(data.mean, data.std)
        first, second = recipes.standard_geometry(measured.size)
        return cls(config, splits, measured, [*first, normalize], [*second, normalize])

    @property
    def train(self) -> Source:
        return self.splits.train

    @property
    def evaluation(self) -> Source:
        return self.splits.evaluation

    @property
    def classes(self) -> list[str]:
        return self.train.classes or []

    def train_loader(self, executor: Executor | None = None) -> Loader:
        config = self.config
        natural = None if config.data.weights else recipes.natural_buffer(self.train)
        return Loader(
            self.train,
            self.train_ops,
            seed=config.seed,
            shuffle=True,
            shuffle_buffer=config.data.shuffle_buffer or natural,
            epochs=None if config.steps else config.epochs,
            drop_remainder=len(self.train) >= config.batch_size,
            weights=self._weights(),
            repeats=config.data.repeats,
            processes=config.data.processes,
            executor=executor,
            **_shared_options(config),
        )

    def _weights(self) -> Any:
        """The Loader's `weights`. A file of them may also cover the held-out examples."""
        given = self.config.data.weights
        if not (given and given.endswith(".npy")):
            return given
        weights = np.load(given)
        is_whole = weights.shape == (len(self.train) + len(self.evaluation),)
        if is_whole and self.splits.is_held_out and hasattr(self.train, "indices"):
            return weights[self.train.indices]
        return weights


def eval_loader(source: Source, eval_ops: list[Any], config: ConfigDict) -> Loader:
    return Loader(source, eval_ops, **_shared_options(config))


def _shared_options(config: ConfigDict) -> dict[str, Any]:
    data = config.data
    return {"batch_size": config.batch_size, "threads": data.threads, "on_error": data.on_error}
