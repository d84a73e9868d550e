"""Each example's likeliest classes, and the CSV file of them."""

from __future__ import annotations

import csv
import functools
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from jaxdata.loader import Loader
from jaxdata.sources.base import Source
from jaxdata.system import checks, progress
from jaxdata.system.numeric import Values
from jaxdata.system.outputs import Output
from jaxdata.system.spreadsheets import as_text
from jaxdata.training import hosts, steps, weights
from jaxdata.training.saved import Saved

MARK = b'"file","class","probability"'

_MOST_ROWS = 256  # in a batch, since a run may have trained on many more devices


class Predictions(NamedTuple):
    """The likeliest classes for one batch, best first. Every host has all the rows."""

    indices: Values
    mask: Values
    probabilities: Values
    classes: Values


def predict(saved: Saved, loader: Loader, count: int) -> Iterator[Predictions]:
    @functools.partial(jax.jit, out_shardings=hosts.everywhere())
    def best(arrays: dict[str, Any], batch: dict[str, Any]) -> Any:
        logits = steps.eval_logits(saved.model, arrays, batch["image"])
        _, classes = jax.lax.top_k(logits, count)
        shares = jax.nn.sigmoid(logits) if saved.loss == "sigmoid" else jax.nn.softmax(logits)
        shares = jax.numpy.take_along_axis(shares, classes, 1)
        return (
            steps.are_broken(logits) & batch["mask"],
            batch["index"],
            batch["mask"],
            shares,
            classes,
        )

    arrays = hosts.from_first(weights.of_model(saved.model))
    with iter(loader) as batches:
        for batch in progress.track(batches, "Predicting", len(loader), show=hosts.is_first()):
            are_broken, *results = jax.device_get(best(arrays, batch))
            if are_broken.any():
                raise steps.broken_error(loader.source.locate(int(results[0][are_broken.argmax()])))
            yield Predictions(*results)


def write(
    saved: Saved, config: ConfigDict, source: Source, output: Output, count: int, on_error: str
) -> None:
    """Writes a CSV row for each example. A skipped image's row has only its file name."""
    if checks.integer("--top-k", count) > len(saved.classes):
        raise ValueError(f"--top-k is {count}, and the model has {len(saved.classes)} classes")
    devices, threads = jax.device_count(), config.data.threads
    rows = -(-min(config.batch_size, _MOST_ROWS) // devices) * devices
    loader = Loader(
        source, saved.eval_ops(config), batch_size=rows, on_error=on_error, threads=threads
    )
    classes = list(map(as_text, saved.classes))
    ranks = ["", *(f"_{rank}" for rank in range(2, count + 1))]
    with (
        output.open() as file,
        io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="") as stream,
    ):
        table = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(
            ["file", *(title + rank for rank in ranks for title in ("class", "probability"))]
        )
        for batch in predict(saved, loader, count):
            for index, is_read, shares, numbers in zip(*(a.tolist() for a in batch), strict=True):
                if index >= 0:
                    pairs = zip(numbers, shares, strict=True)
                    cells = [cell for n, share in pairs for cell in (classes[n], round(share, 6))]
                    name = index if source.names is None else as_text(source.names[index])
                    table.writerow([name, *(cells if is_read else [""] * len(cells))])
