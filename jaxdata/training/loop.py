"""The training loop. Every host runs it. Copy it to change it."""

from __future__ import annotations

import math
import pathlib
import time
from collections.abc import Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxdata.system import progress, storage
from jaxdata.training import hosts
from jaxdata.training.config import checked
from jaxdata.training.metrics import Meter, describe_evaluation
from jaxdata.training.run import TrainingRun, open_run


def train(
    config: ConfigDict | Mapping[str, Any], workdir: storage.PathLike | None = None
) -> pathlib.Path:
    """Trains a model to the end, or until SIGTERM or Ctrl-C. A second call resumes the run.

    A work directory that holds a different experiment is refused.

    Example:
        >>> from jaxdata import training
        >>> config = {"steps": 2, "batch_size": 8, "data": {"source": "photos", "image_size": 8}}
        >>> workdir = training.train(config, "run")
        resnet8 on 12 examples of 3 classes, ... from step 0 of 2, in run
        Evaluating on 6 examples: the val split
        Step 1/2: top-1 ...
        Step 2/2: top-1 ...
        >>> [folder.name for folder in (workdir / "checkpoints").iterdir()]
        ['2']

    Args:
        config: Any fields of `default_config()`.
        workdir: The folder for checkpoints and metrics. By default it is
            `runs/<model>-<hash of the experiment>`.

    Returns:
        The work directory.
    """
    config = checked(config)
    with open_run(config, workdir) as run:
        if run.start >= run.stop:
            hosts.say(f"This run has finished: {describe_evaluation(run.evaluate(run.state))}")
        else:
            with progress.bar(show=hosts.is_first()) as display:
                _loop(run, config, Meter(display, run.start, run.stop, config.batch_size))
    return run.folder


def _loop(run: TrainingRun, config: ConfigDict, meter: Meter) -> None:
    eval_every = config.eval_every_steps or config.eval_every * run.steps_per_epoch
    loss = None
    for step in range(run.start + 1, run.stop + 1):
        asked = time.perf_counter()
        batch = next(run.batches)
        # Only a wait during which the devices ran out of work counts.
        waited = time.perf_counter() - asked if loss is None or loss.is_ready() else 0.0
        previous, (run.state, loss) = loss, run.train_step(run.state, batch)
        jax.block_until_ready(previous)  # so the host stays only one step ahead
        meter.count_step(waited)

        is_last, stops = step == run.stop, run.should_stop()
        evaluates = is_last or step % eval_every == 0
        logs = evaluates or step % config.log_every == 0
        saves = is_last or stops or step % config.checkpoint_every == 0
        if (logs or saves) and not math.isfinite(loss):
            raise ValueError(f"the loss is {loss} at step {step}; lower learning_rate")
        if logs:
            results = {"loss": float(loss), "learning_rate": float(run.rates(step - 1))}
            results |= run.evaluate(run.state) if evaluates else {}
            run.log(step, results, meter.speeds)
        if evaluates:
            place = f"Step {step:,}/{run.stop:,}"
            if not (config.steps or config.eval_every_steps):
                place = f"Epoch {step // run.steps_per_epoch}/{config.epochs}"
            hosts.say(f"{place}: {describe_evaluation(results)}; {meter.summary()}")
        if saves:
            run.save()
        if evaluates or step == run.start + 1:  # the time to compile or evaluate is not counted
            meter.restart()
        if stops and not is_last:
            hosts.say(f"Stopped and saved at step {step:,}. The same command resumes.")
            return
