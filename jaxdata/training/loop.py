"""The training loop. Every host runs it, and only the first one touches the work directory."""

from __future__ import annotations

import contextlib
import math
import pathlib
import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from jaxdata.datasets.recipes import is_small
from jaxdata.loader import LoaderIterator
from jaxdata.system import progress, storage
from jaxdata.training import checkpoints, experiment, hosts, metrics, pretrained, steps, weights
from jaxdata.training.config import RUNS, checked, save
from jaxdata.training.data import Data, eval_loader
from jaxdata.training.resnet import ResNet

# Besides the experiment, these decide which programs the hosts run together, and when.
_IN_STEP = ("dtype", "eval_every")


def train(
    config: ConfigDict | Mapping[str, Any], workdir: storage.PathLike | None = None
) -> pathlib.Path:
    """Trains to the end, or until SIGTERM or Ctrl-C. Called again, it resumes.

    Args:
        config: Any fields of `default_config()`.
        workdir: For checkpoints and metrics. By default, `runs/<model>-<hash of the experiment>`.

    Returns:
        The work directory.
    """
    config = checked(config)
    # Hosts wait only two minutes for each other to start, and opening the data can take longer.
    hosts.wait_for_all()
    data = Data.open(config, resumes=True, workdir=workdir)
    loader = data.train_loader()
    model, arguments = _first_model(config, data)
    rates = steps.learning_rates(config, loader.steps_per_epoch)
    optimizer = steps.make_optimizer(config, rates)
    state = steps.first_state(model, optimizer)
    train_step = steps.make_train_step(model, optimizer, config, hosts.everywhere())
    evaluation = eval_loader(data.evaluation, data.eval_ops, config)
    evaluate = steps.make_evaluation(model, evaluation, config.loss)

    with contextlib.ExitStack() as stack:
        batches = stack.enter_context(iter(stack.enter_context(loader)))
        identity = experiment.describe(data, arguments, batches.get_state()["fingerprint"])
        hosts.check_agreement({**identity, **{name: config[name] for name in _IN_STEP}})
        folder = _choose_workdir(workdir, identity, data)
        should_stop = stack.enter_context(hosts.stop_requests())
        if hosts.is_first():
            stack.enter_context(experiment.claim(folder, identity))
        state, start = _resume(folder, state, batches)
        log = None
        if hosts.is_first() and start < len(loader):
            data.measured.save(folder)
            save(config, folder, {"train": data.train_ops, "eval": data.eval_ops})
            log = stack.enter_context(contextlib.closing(metrics.MetricsLog(folder, start)))
        hosts.say(
            f"{model.name} on {len(data.train):,} examples of {len(data.classes):,} classes, "
            f"{jax.device_count()} device(s), from step {start:,} of {len(loader):,}, in {folder}\n"
            f"Evaluating on {len(data.evaluation):,} examples: {data.splits.evaluation_name}"
        )
        display = stack.enter_context(progress.bar(show=log is not None))
        meter = metrics.Meter(display, start, len(loader), config.batch_size)

        loss = None
        for step in range(start + 1, len(loader) + 1):
            asked = time.perf_counter()
            batch = next(batches)
            # Only a wait during which the devices ran out of work counts.
            waited = time.perf_counter() - asked if loss is None or loss.is_ready() else 0.0
            previous, (state, loss) = loss, train_step(state, batch)
            jax.block_until_ready(previous)
            meter.count_step(waited)

            is_last = step == len(loader)
            evaluates = is_last or step % (config.eval_every * loader.steps_per_epoch) == 0
            stops = should_stop()
            saves = is_last or stops or step % config.checkpoint_every == 0
            logs = evaluates or step % config.log_every == 0
            if (logs or saves) and not math.isfinite(loss):
                raise ValueError(f"the loss is {loss} at step {step}; lower learning_rate")
            if logs:
                results = {"loss": float(loss), "learning_rate": float(rates(step - 1))}
                results |= evaluate(steps.model_arrays(state)) if evaluates else {}
                if log is not None:
                    log.write(step, results, meter.speeds)
            if evaluates:
                epoch = f"Epoch {step // loader.steps_per_epoch}/{config.epochs}"
                hosts.say(f"{epoch}: {metrics.describe_evaluation(results)}; {meter.summary()}")
            if saves and log is not None:
                log.sync()  # first, so that no checkpoint is ahead of its rows
                checkpoints.save(folder, state, batches.get_state())
            if evaluates or step == start + 1:  # which compiles
                meter.restart()
            if stops and not is_last:
                hosts.say(f"Stopped and saved at step {step:,}. The same command resumes.")
                break
        if start >= len(loader):
            results = evaluate(steps.model_arrays(state))
            hosts.say(f"This run has finished: {metrics.describe_evaluation(results)}")
        hosts.wait_for_all()
    return folder


def _first_model(config: ConfigDict, data: Data) -> tuple[ResNet, dict[str, Any]]:
    """The model, and the arguments that would build it again."""
    small = is_small(data.measured.size) and not config.pretrained
    name = config.model or ("resnet8" if small else "resnet18")
    arrays: dict[str, Any] = {}
    if config.pretrained:
        name, arrays = pretrained.read(config.pretrained)
        if config.model not in (None, name):
            raise ValueError(f"model is {config.model}, but {config.pretrained} is a {name}")
        stem = arrays["conv1.kernel"]
        by_color = {"rgb": stem, "bgr": stem[:, :, ::-1], "gray": stem.sum(axis=2, keepdims=True)}
        arrays["conv1.kernel"] = by_color[data.color]
        del arrays["fc.kernel"], arrays["fc.bias"]
    config.model = name
    arguments: dict[str, Any] = {"name": name, "num_classes": len(data.classes)}
    arguments |= {"color": data.color, "small_images": small}
    model = ResNet(**arguments, dtype=config.dtype, rngs=nnx.Rngs(config.seed))
    return weights.with_weights(model, weights.of_model(model) | arrays), arguments


def _choose_workdir(
    workdir: storage.PathLike | None, identity: experiment.Experiment, data: Data
) -> pathlib.Path:
    if workdir is None:
        workdir = f"{RUNS}/{data.config.model}-{experiment.short_name(identity)}"
    if storage.is_remote(workdir):
        raise ValueError(f"the work directory must be on a disk or a mounted bucket: {workdir}")
    data.refuse_inside(workdir)
    return pathlib.Path(workdir).expanduser()


def _resume(
    folder: pathlib.Path, state: steps.State, batches: LoaderIterator
) -> tuple[steps.State, int]:
    if hosts.is_first() and (saved := checkpoints.restore(folder)) is not None:
        state = weights.unflatten(state, saved[0])
        try:
            batches.set_state(saved[1])
        except ValueError as error:
            raise ValueError(
                f"{folder} holds a different experiment, so choose another --workdir: {error}"
            ) from None
    state, step = hosts.from_first((state, np.int32(batches.get_state()["step"])))
    batches.set_state({**batches.get_state(), "step": int(step)})
    return state, int(step)
