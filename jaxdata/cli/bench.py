"""Measure images/s on this machine, show where the time goes, and say what to change."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxdata.cli import arguments
from jaxdata.datasets import indexing, inspection, recipes, timing
from jaxdata.samplers import permutation
from jaxdata.sources.base import Source
from jaxdata.system import checks, resources

_CORES_FOR_PROCESSES = 32
_MOSTLY = 0.8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser, "train")
    parser.add_argument("--size", type=int, help="of the crops; by default the data's, up to 224")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=5)
    arguments.add_threads(parser)
    parser.add_argument("--processes", type=int, default=0)
    parser.add_argument("--shuffle-buffer", type=int, help="by default none, or 10,000 for Parquet")
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    (source,) = arguments.open_splits(args).values()
    size = recipes.natural_size(source) if args.size is None else args.size
    recipe = recipes.standard_geometry(size)[0]
    options = {"batch_size": args.batch_size, "threads": args.threads, "processes": args.processes}
    options["shuffle_buffer"] = args.shuffle_buffer or recipes.natural_buffer(source)
    seconds = checks.number("--seconds", args.seconds)
    summary = inspection.summarize(source, 32)
    if has_jpegs := any("JPEG" in name for name in summary["formats"]):
        from jaxdata.imaging.jpeg import decoder

        decoder.wait()  # or else libjpeg-turbo would be timed, beside the compiler
    rate = timing.images_per_second(source, recipe, seconds, **options)
    # Another seed than above, for files that the system may not have cached yet.
    sample = permutation.sample(len(source), args.batch_size, seed=1)
    if source.row_group_edges is not None:  # row groups are read whole, so take neighbours
        sample = (sample[0] + np.arange(len(sample))) % len(source)
    stages = timing.stage_microseconds(source, recipe, sample, args.batch_size)
    index = (
        indexing.coverage(source, sample) if has_jpegs else indexing.Coverage(len(sample), 0, 0, 0)
    )
    advice = list(_advice(source, set(summary["formats"]), stages, index, args))
    share = index.indexed / index.examples
    if args.json:
        figures = {"images_per_second": rate, "microseconds": stages, "indexed": share}
        print(json.dumps({**figures, "advice": advice}))
        return
    print(f"{rate:,.0f} images/s on {resources.cores()} cores, with {recipe}")
    if has_jpegs:
        print(f"{share:.0%} of the images are indexed, so that only their crops are decoded.")
    print("One image on one thread:")
    for stage, cost in stages.items():
        print(f"  {stage:<9}{cost:>9,.1f} us {cost / sum(stages.values()):>4.0%}")
    print(*advice or ["Nothing to change: only more cores would be faster."], sep="\n")


def _advice(
    source: Source, formats: set[str], stages: dict[str, float], index: indexing.Coverage, args: Any
) -> Iterator[str]:
    formats, slowest = formats - {"array", "raw"}, max(stages, key=stages.__getitem__)
    small = recipes.is_small(recipes.natural_size(source))
    if small and formats and dict(args.option).get("cache") != "pixels":
        yield 'The images are small: cache="pixels" handles them a batch at a time once read.'
    elif slowest == "decode" and formats:
        if index.indexed < _MOSTLY * (index.indexed + index.unstored):
            yield (
                "Later epochs will be faster: the first builds a seek index, after which only each "
                "crop is decoded. `jaxdata index` builds it ahead."
            )
        if formats != {"tiled JPEG"}:
            yield "Decoding takes longest. `jaxdata pack --encoding tiled` makes that faster."
        yield "`jaxdata pack --encoding raw --max-side 256` needs no decoding, but more disk."
    elif slowest == "read" and not source.is_local:
        yield "Reading takes longest. With shards or a pack, shuffle_buffer= reads them in blocks."
    elif slowest == "read" and not source.is_stacked(permutation.sample(len(source), 1)):
        yield 'Reading takes longest. Try cache="bytes", more threads, or a pack on a local disk.'
    if args.threads and args.threads * max(args.processes, 1) < resources.cores():
        yield f"There are {resources.cores()} cores: leave threads= unset to use them all."
    elif resources.cores() >= _CORES_FOR_PROCESSES and not args.processes and not small:
        yield f"Threads share Python's lock. Try processes={resources.cores() // 16}."
