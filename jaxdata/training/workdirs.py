"""Where work directories go, and what one holds."""

from __future__ import annotations

import pathlib

RUNS = "runs"  # the folder for work directories that the user did not name
EXPERIMENT_FILE = "experiment.json"
NOT_A_RUN = "this is not the work directory of a run"


def has_results(workdir: pathlib.Path) -> bool:
    """Whether `workdir` has checkpoints or metrics. A run that failed at once has neither."""
    metrics = workdir / "metrics.jsonl"
    return any(workdir.glob("checkpoints/*")) or (metrics.exists() and metrics.stat().st_size > 0)


def different_error(workdir: object, changes: object) -> ValueError:
    return ValueError(
        f"{workdir} holds a different experiment, so choose another --workdir: {changes}"
    )
