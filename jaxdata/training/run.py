"""Sets a run up: its data, model and optimiser, and its work directory, from which it resumes."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from jaxdata.batches.stacking import Batch
from jaxdata.executors import clusters
from jaxdata.loader import Loader, LoaderIterator
from jaxdata.system import storage
from jaxdata.training import (
    checkpoint_folders,
    checkpoints,
    computation,
    experiment,
    holdout,
    hosts,
    models,
    optimizers,
    steps,
    weights,
)
from jaxdata.training.config import save
from jaxdata.training.data import Data, eval_loader
from jaxdata.training.measured import Measured
from jaxdata.training.metrics import MetricsLog
from jaxdata.training.workdirs import RUNS, different_error, has_results

# Besides the experiment, these fields decide which programs the hosts run together, and when.
_IN_STEP = ("dtype", "steps", "eval_every", "eval_every_steps")


@dataclasses.dataclass
class TrainingRun:
    """What the training loop works with. Every host has one; only the first writes to `folder`."""

    folder: pathlib.Path
    state: steps.State
    start: int  # the steps that were taken before
    stop: int
    steps_per_epoch: int
    batches: LoaderIterator
    rates: optax.Schedule
    train_step: Callable[[steps.State, Batch], tuple[steps.State, jax.Array]]
    evaluate: Callable[[steps.State], dict[str, float]]
    should_stop: Callable[[], bool]
    _log: MetricsLog | None

    def log(self, step: int, results: Mapping[str, float], speeds: Mapping[str, float]) -> None:
        if self._log is not None:
            self._log.write(step, results, speeds)

    def save(self) -> None:
        if self._log is not None:
            self._log.sync()  # first, so that no checkpoint is ahead of its rows
            checkpoints.save(self.folder, self.state, self.batches.get_state())


@contextlib.contextmanager
def open_run(config: ConfigDict, workdir: storage.PathLike | None) -> Iterator[TrainingRun]:
    """Sets up a run and locks its work directory. It resumes from the latest checkpoint, if any."""
    # Hosts wait only two minutes for each other to start, and opening the data can take longer.
    hosts.wait_for_all()
    with contextlib.ExitStack() as stack:
        addresses = config.data.ray_address, config.data.dask_address
        with hosts.keeping_sigterm_handler():
            executor = stack.enter_context(clusters.connected(*addresses))
        data = Data.open(config, resumes=True, workdir=workdir)
        loader = data.train_loader(executor)
        stop = config.steps or len(loader)

        model, description = models.first_model(config, data)
        rates = optimizers.learning_rates(config, stop, loader.steps_per_epoch)
        evaluation = eval_loader(data.evaluation, data.eval_ops, config)
        score = steps.make_evaluation(model, evaluation, config.loss)

        batches = stack.enter_context(iter(stack.enter_context(loader)))
        identity = experiment.describe(data, description, batches.get_state()["fingerprint"])
        hosts.check_agreement({**identity, **{name: config[name] for name in _IN_STEP}})
        folder = _choose_workdir(workdir, identity, data, model)
        should_stop = stack.enter_context(hosts.stop_requests())
        saved = {}
        if hosts.is_first():
            stack.enter_context(experiment.claim(folder, identity))
            saved = experiment.with_results(folder)
            if changes := _unnamed_changes(folder, data, model):
                raise different_error(folder, changes)
        optax_lamb = hosts.json_from_first(experiment.uses_optax_lamb(saved))
        optimizer = optimizers.make_optimizer(config, rates, optax_lamb=optax_lamb)
        train_step = steps.make_train_step(model, optimizer, config, len(data.classes))
        state, start = _resume(folder, steps.first_state(model, optimizer), batches)
        log = None
        if hosts.is_first():
            traced = _traced(model, loader) if config.model_fn else None
            _record(folder, identity | {"optax_lamb": optax_lamb, "computation": traced}, data)
            if start < stop:
                checkpoint_folders.clear_after(folder, start)
                save(config, folder, {"train": data.train_ops, "eval": data.eval_ops})
                log = stack.enter_context(contextlib.closing(MetricsLog(folder, start)))
        hosts.say(
            f"{description['name']} on {len(data.train):,} examples of {len(data.classes):,} "
            f"classes, {jax.device_count()} device(s), from step {start:,} of {stop:,}, in "
            f"{folder}\nEvaluating on {len(data.evaluation):,} examples: "
            f"{data.splits.evaluation_name}"
        )
        yield TrainingRun(
            folder=folder,
            state=state,
            start=start,
            stop=stop,
            steps_per_epoch=loader.steps_per_epoch,
            batches=batches,
            rates=rates,
            train_step=train_step,
            evaluate=lambda state: score(steps.model_arrays(state)),
            should_stop=should_stop,
            _log=log,
        )
        hosts.wait_for_all()


def _choose_workdir(
    workdir: storage.PathLike | None, identity: experiment.Experiment, data: Data, model: Any
) -> pathlib.Path:
    if workdir is None:
        name = f"{identity['model']['name']}-{experiment.short_name(identity)}"
        workdir = hosts.json_from_first(hosts.is_first() and _default_workdir(name, data, model))
    assert workdir is not None
    if storage.is_remote(workdir):
        raise ValueError(f"the work directory must be on a disk or a mounted bucket: {workdir}")
    storage.refuse_inside(folder := pathlib.Path(workdir).expanduser(), data.splits.paths.places)
    return folder


def _default_workdir(name: str, data: Data, model: Any) -> str:
    """The folder `runs/<name>`, with a number added if a different run already has that name."""
    first = pathlib.Path(RUNS, name)
    taken = [f for f in (first, *sorted(first.parent.glob(f"{name}-[0-9]*"))) if has_results(f)]
    same = (folder for folder in taken if not _unnamed_changes(folder, data, model))
    numbered = (first.with_name(f"{name}-{number}") for number in itertools.count(2))
    free = (folder for folder in itertools.chain([first], numbered) if folder not in taken)
    return str(next(itertools.chain(same, free)))


def _unnamed_changes(folder: pathlib.Path, data: Data, model: Any) -> str:
    """How the images or the model's code differ from the run in `folder`, or "" if they do not."""
    if computation.has_changed(experiment.with_results(folder).get("computation"), model):
        return "the model's code computes something else"
    first = Measured.read(folder) if has_results(folder) else None
    return first.other_images(data.measured) if first else ""


def _traced(model: Any, loader: Loader) -> computation.Computation | None:
    images = loader.element_spec["image"]
    return computation.traced(model, list(images.shape), images.dtype.name)


def _record(folder: pathlib.Path, identity: experiment.Experiment, data: Data) -> None:
    """Writes what identifies the run. Call it only once `folder` is known to be this run's."""
    is_new = not has_results(folder)
    experiment.write(folder, identity | {"data_paths": data.splits.paths._asdict()})
    data.measured.save(folder)
    if is_new or holdout.read(folder) is None:
        holdout.save(folder, data.splits.halves)


def _resume(
    folder: pathlib.Path, state: steps.State, batches: LoaderIterator
) -> tuple[steps.State, int]:
    if hosts.is_first() and (saved := checkpoints.restore(folder)) is not None:
        try:
            state = weights.unflatten(state, saved[0])
            batches.set_state(saved[1])
        except ValueError as error:
            raise different_error(folder, error) from None
    place = {key: value for key, value in batches.get_state().items() if key != "fingerprint"}
    batches.set_state(batches.get_state() | (place := hosts.json_from_first(place)))
    return hosts.from_first(state), place["step"]
