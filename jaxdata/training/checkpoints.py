"""Orbax checkpoints: named arrays, the iterator's state, and a checksum of each."""

from __future__ import annotations

import contextlib
import json
import logging
import pathlib
import re
import sys
import time
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxdata.errors import DataError
from jaxdata.training import checkpoint_folders as folders
from jaxdata.training import weights

_Content = tuple[dict[str, Any], dict[str, Any]]  # the arrays, and the iterator's state

_SECONDS_OF_SILENCE = 0.3


def _checkpointer(mode: Any = ocp.options.AtomicityMode.COMMIT_FILE) -> Any:
    # Not a CheckpointManager, which polls for preemption and would upset our own count of polls.
    # Every device holds the whole state, so one host does this alone and no disk need be shared.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(host, {host}, f"host{host}")
    # By default Orbax renames a folder, which a mounted bucket refuses.
    in_place = ocp.options.AtomicityOptions(mode)
    handlers = ocp.handlers.DefaultCheckpointHandlerRegistry()
    arrays = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    texts = ocp.JsonCheckpointHandler(multiprocessing_options=alone)
    for arguments in (ocp.args.PyTreeSave, ocp.args.PyTreeRestore):
        handlers.add(None, arguments, arrays)
    for arguments in (ocp.args.JsonSave, ocp.args.JsonRestore):
        handlers.add(None, arguments, texts)
    options = ocp.CompositeOptions(multiprocessing_options=alone, atomicity_options=in_place)
    handler = ocp.CompositeCheckpointHandler(handler_registry=handlers, composite_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=alone, atomicity_options=in_place)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silences Orbax, which after one failed write or read prints a traceback for all others."""
    level, hook, echoes = logging.root.manager.disable, sys.unraisablehook, []
    logging.disable(logging.CRITICAL)
    sys.unraisablehook = lambda echo: echoes.append(echo.exc_type)
    try:
        yield
    except Exception:
        heard = -1
        while heard < (heard := len(echoes)):
            time.sleep(_SECONDS_OF_SILENCE)
        raise
    finally:
        logging.disable(level)
        sys.unraisablehook = hook


def _for_orbax(folder: pathlib.Path) -> str:
    """The path to give Orbax, which takes /gs/name or /s3/name for a bucket, but not //gs/name."""
    path = str(folder.absolute())
    return "/" + path if path.startswith(("/gs/", "/s3/", "/az/", "/hf/")) else path


def _checksums(arrays: dict[str, Any], iterator_state: dict[str, Any]) -> dict[str, Any]:
    sums = {
        name: [str(array.dtype), *array.shape, zlib.crc32(array.tobytes())]
        for name, array in zip(arrays, map(np.asarray, arrays.values()), strict=True)
    }
    text = json.dumps(json.loads(json.dumps(iterator_state)), sort_keys=True)
    return {"state": sums, "iterator": zlib.crc32(text.encode())}


def save(workdir: pathlib.Path, state: Any, iterator_state: dict[str, Any]) -> None:
    # Orbax refuses empty arrays, and `weights.unflatten` does not need them.
    arrays = {name: np.asarray(a) for name, a in weights.flatten(state).items() if a.size}
    items = ocp.args.Composite(
        state=ocp.args.PyTreeSave(arrays),
        iterator=ocp.args.JsonSave(iterator_state),
        checksums=ocp.args.JsonSave(_checksums(arrays, iterator_state)),
    )
    step = iterator_state["step"]
    try:
        with folders.writing(workdir, step) as folder, _quietly(), _checkpointer() as checkpointer:
            checkpointer.save(_for_orbax(folder), args=items)
    except Exception as error:  # Orbax and TensorStore raise many types
        cause = f"the checkpoint of step {step} could not be written in {workdir}: {_brief(error)}"
        raise OSError(f"{cause}. The same command resumes") from error
    folders.remove_outdated(workdir, step)


def restore(workdir: pathlib.Path) -> _Content | None:
    """The latest checkpoint that matches its checksums, or None if the run has finished none."""
    damaged: list[DataError] = []
    for folder in folders.latest_first(workdir):
        try:
            saved = _read(folder)
        except Exception as error:
            if not folders.is_unfinished(folder):
                damaged.append(DataError(f"the checkpoint is damaged ({_brief(error)})", folder))
            continue
        for fault in damaged:
            warnings.warn(f"{fault}; using the one of step {folder.name}", stacklevel=2)
        return saved
    if damaged:
        advice = "and no earlier one is sound. To start again, move the checkpoints folder away"
        raise DataError(f"{damaged[0].cause}, {advice}", damaged[0].path)
    return None


def _read(folder: pathlib.Path) -> _Content:
    items = {"state": ocp.args.PyTreeRestore(), "iterator": ocp.args.JsonRestore()}
    if (folder / "checksums").exists():
        items["checksums"] = ocp.args.JsonRestore()
    # The checksums show whether a checkpoint is whole. In this mode Orbax needs no commit file.
    with _quietly(), _checkpointer(ocp.options.AtomicityMode.ATOMIC_RENAME) as checkpointer:
        restored = checkpointer.restore(_for_orbax(folder), args=ocp.args.Composite(**items))
    arrays, iterator_state = restored["state"], restored["iterator"]
    has_checksums = iterator_state["version"] != 1
    if has_checksums and restored.get("checksums") != _checksums(arrays, iterator_state):
        raise DataError("it does not match its checksums")
    if iterator_state["step"] != int(folder.name):
        raise DataError(f"it is that of step {iterator_state['step']}")
    return arrays, iterator_state


def _brief(error: Exception) -> str:
    """The cause of an error, without the paths and configuration that TensorStore adds."""
    if match := re.search(r"\[OS error \d+: ([^]]*)", str(error)):
        return match[1]
    return " ".join(str(error).partition(" [")[0].split()) or type(error).__name__
