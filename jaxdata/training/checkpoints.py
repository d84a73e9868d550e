"""Orbax checkpoints: named arrays, and the iterator's state beside them."""

from __future__ import annotations

import pathlib
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxdata.errors import DataError
from jaxdata.training import weights

_KEPT = 2


def _manager(workdir: pathlib.Path, *, read_only: bool) -> Any:
    # Every device holds the whole state, so one host does this alone and no disk need be shared.
    host = jax.process_index()
    options = ocp.CheckpointManagerOptions(
        max_to_keep=None if read_only else _KEPT,
        create=False,
        cleanup_tmp_directories=not read_only,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(host, {host}, f"host{host}"),
    )
    return ocp.CheckpointManager((workdir / "checkpoints").absolute(), options=options)


def save(workdir: pathlib.Path, state: Any, iterator_state: dict[str, Any]) -> None:
    (workdir / "checkpoints").mkdir(exist_ok=True)
    arrays = {name: np.asarray(leaf) for name, leaf in weights.flatten(state).items()}
    items = {"state": ocp.args.StandardSave(arrays), "iterator": ocp.args.JsonSave(iterator_state)}
    with _manager(workdir, read_only=False) as manager:
        manager.save(iterator_state["step"], args=ocp.args.Composite(**items), force=True)


def restore(workdir: pathlib.Path) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The latest whole checkpoint's arrays and iterator state, if there is one."""
    if not (workdir / "checkpoints").is_dir():
        return None
    items = {"state": ocp.args.PyTreeRestore(), "iterator": ocp.args.JsonRestore()}
    with _manager(workdir, read_only=True) as manager:
        if (step := manager.latest_step()) is None:
            return None
        try:
            restored = manager.restore(step, args=ocp.args.Composite(**items))
        except Exception as error:  # Orbax and TensorStore raise many types
            raise DataError(
                f"the checkpoint cannot be read; remove it to use the one before ({error})",
                workdir / "checkpoints" / str(step),
            ) from None
    return restored["state"], restored["iterator"]
