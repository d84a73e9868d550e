"""Print each channel's mean and standard deviation, on the 0..1 scale."""

from __future__ import annotations

import argparse
import json

from jaxdata.cli import arguments
from jaxdata.datasets.statistics import SAMPLE_SIZE, stats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser, "train")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("--sample", type=int, default=SAMPLE_SIZE, help="examples (%(default)s)")
    amount.add_argument("--all", action="store_true", help="read every example")
    parser.add_argument("--seed", type=int, default=0, help="picks the sample")
    arguments.add_on_error(parser)
    arguments.add_threads(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    (source,) = arguments.open_splits(args).values()
    sample = None if args.all else args.sample
    mean, std = stats(
        source, sample=sample, seed=args.seed, on_error=args.on_error, threads=args.threads
    )
    if args.json:
        print(json.dumps({"mean": mean, "std": std}))
    else:
        print("mean", *(f"{value:.4f}" for value in mean))
        print("std ", *(f"{value:.4f}" for value in std))
