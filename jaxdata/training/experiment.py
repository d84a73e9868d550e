"""What makes two runs the same experiment, and the file in a work directory that records it."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
from collections.abc import Iterator
from typing import Any

import filelock

from jaxdata import ops
from jaxdata.errors import DataError
from jaxdata.loader.state import VERSION_1_KEYS, differences
from jaxdata.ops.description import settings
from jaxdata.system import sealed, storage
from jaxdata.training import holdout, measured
from jaxdata.training.data import Data
from jaxdata.training.workdirs import EXPERIMENT_FILE, NOT_A_RUN, different_error, has_results

_VERSION = (
    4  # of a work directory: the experiment's file, and the names and items of its checkpoints
)

Experiment = dict[str, Any]

_SETTINGS = (
    *("optimizer", "learning_rate", "warmup_epochs", "momentum", "weight_decay"),
    *("loss", "label_smoothing"),
)


def describe(data: Data, model: dict[str, Any], fingerprint: dict[str, Any]) -> Experiment:
    """The settings that identify an experiment.

    They leave out paths, the run's length, and all that only changes speed or logging.
    """
    config = data.config
    experiment = {
        "model": model,
        "pretrained": config.pretrained and os.path.basename(config.pretrained),
        **{name: config[name] for name in _SETTINGS},
        **{key: fingerprint[key] for key in VERSION_1_KEYS},  # a checkpoint checks the rest
        "exif": data.train.exif,
        "eval_data": data.evaluation.digest(),
        "eval_ops": data.eval_ops,
        "classes": data.classes,
    }
    if config.warmup_steps is not None:  # a key of its own would change every run's `short_name`
        experiment["warmup_epochs"] = f"{config.warmup_steps} steps"
    return dict(json.loads(json.dumps(experiment, default=_encode_op)))


def short_name(experiment: Experiment) -> str:
    """The hash in a default work directory's name. It must be the same in every version."""
    return sealed.checksum({"version": 1, **experiment})[:8]


def encode_ops(ops: Any) -> Any:
    return json.loads(json.dumps(ops, default=_encode_op))


def _encode_op(op: Any) -> dict[str, Any]:
    name = type(op).__name__
    if type(op) is not getattr(ops, name, None):
        return {"op": name, "fields": None}  # the user's own, which we cannot build again
    return {"op": name, "fields": settings(op)}


def decode_ops(saved: Any) -> Any:
    """Builds the ops that `encode_ops` described. Raises `LookupError` for a user's own."""
    if isinstance(saved, list):
        return [decode_ops(item) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if saved["fields"] is None or saved["op"] not in ops.__all__:
        raise LookupError(saved["op"])
    return getattr(ops, saved["op"])(**{k: decode_ops(v) for k, v in saved["fields"].items()})


def read(workdir: pathlib.Path) -> Experiment:
    try:
        experiment, is_sound = sealed.loads((workdir / EXPERIMENT_FILE).read_text())
    except (OSError, ValueError, TypeError) as error:
        raise DataError(f"{NOT_A_RUN} ({error})", workdir) from None
    if experiment.get("version") not in range(1, _VERSION + 1):
        raise DataError(f"it has version {experiment.get('version')}; upgrade jaxdata", workdir)
    if experiment["version"] > 1 and not is_sound:
        advice = "Remove it, and the command that trained the run writes it again"
        raise DataError(f"it is damaged, or was edited. {advice}", workdir / EXPERIMENT_FILE)
    return experiment


def with_results(workdir: pathlib.Path) -> Experiment:
    """The experiment recorded in `workdir`, or an empty one if the run has no results yet."""
    return read(workdir) if (workdir / EXPERIMENT_FILE).exists() and has_results(workdir) else {}


def write(workdir: pathlib.Path, experiment: Experiment) -> None:
    storage.write_text(workdir / EXPERIMENT_FILE, sealed.dumps({"version": _VERSION, **experiment}))


def uses_optax_lamb(saved: Experiment) -> bool:
    """Whether the run began with Optax's LAMB, as in versions 1 and 2, and so must keep it."""
    is_earlier = saved.get("version", _VERSION) < 3 and saved["optimizer"] == "lamb"
    return bool(saved.get("optax_lamb", is_earlier))


@contextlib.contextmanager
def claim(workdir: pathlib.Path, experiment: Experiment) -> Iterator[None]:
    """Locks `workdir` for this run. Raises if another experiment or program owns it."""
    _check_owner(workdir, experiment)
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workdir / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(f"another run is using {workdir}; choose another --workdir") from None
    with lock:
        _check_owner(workdir, experiment)
        storage.remove_partials(workdir)
        yield


def _check_owner(workdir: pathlib.Path, experiment: Experiment) -> None:
    if (workdir / EXPERIMENT_FILE).exists():
        if (changes := differences(read(workdir), experiment)) and has_results(workdir):
            raise different_error(workdir, changes)
        return
    names = "metrics.jsonl", "config.json", "checkpoints", measured.FILE, holdout.FILE
    file = workdir / measured.FILE
    is_ours = file.exists() and b'"checksum"' in file.read_bytes()  # though it may be damaged
    if not is_ours and any((workdir / name).exists() for name in names):
        raise ValueError(f"{workdir} holds another program's results; choose another --workdir")
