"""Describe a dataset: its splits, classes, balance, fields, image sizes and formats."""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Iterator
from typing import Any

from jaxdata.cli import arguments
from jaxdata.datasets.inspection import summarize

_CLASSES_SHOWN = 10
_SPREAD = "{min:,} to {max:,}, median {median:,}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    summaries = {name: summarize(source) for name, source in arguments.open_splits(args).items()}
    if args.json:
        print(json.dumps(summaries, indent=1))
        return
    for name, summary in summaries.items():
        print(f"{name}: {summary['examples']:,} examples")
        for title, text in _rows(summary):
            print(f"  {title:<11}{text}")


def _rows(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "format", summary["format"]
    yield from (("left out", what) for what in summary["left_out"])
    if counts := summary["classes"]:
        names = list(map(repr, counts))
        shown = names[:_CLASSES_SHOWN] + ["..."] * (len(names) > _CLASSES_SHOWN)
        yield "classes", f"{len(names):,}: {', '.join(shown)}"
        least, most = min(counts, key=counts.get), max(counts, key=counts.get)
        ends = f"{counts[least]:,} ({least!r}) to {counts[most]:,} ({most!r})"
        yield "balance", f"{ends}, median {statistics.median_low(counts.values()):,}"
    else:
        yield "classes", "none"
    if summary["fields"]:
        yield "fields", ", ".join(f"{key!r}: {kind}" for key, kind in summary["fields"].items())
    if summary["columns"]:
        yield "columns", ", ".join(map(repr, summary["columns"]))
    yield "sampled", f"{summary['sampled']:,}, of which {summary['unreadable']:,} did not open"
    if summary["formats"]:
        for side in ("width", "height"):
            yield side, _SPREAD.format(**summary[side])
        yield "formats", ", ".join(f"{name} {n:,}" for name, n in summary["formats"].items())
        yield "depth", ", ".join(f"{bits}-bit {n:,}" for bits, n in summary["bits"].items())
        yield "alpha", f"in {summary['with_alpha']:,}"
        if "frames" in summary:
            yield "frames", _SPREAD.format(**summary["frames"])
        else:
            yield "frames", f"several in {summary['with_more_frames']:,}"
