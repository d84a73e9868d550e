"""Write each image's likeliest classes, by a run's latest model, to a CSV file."""

from __future__ import annotations

import argparse

from jaxdata.cli import arguments
from jaxdata.datasets import loading
from jaxdata.system.outputs import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", metavar="run", help="a work directory")
    arguments.add_source(parser, split_by_default="the only one")
    parser.add_argument("--out", required=True, metavar="FILE.csv")
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="classes for each image")
    arguments.add_on_error(parser)
    arguments.add_config(parser)


def run(args: argparse.Namespace) -> None:
    from jaxdata.training import inputs, predictions
    from jaxdata.training.saved import Saved

    config = arguments.read_config(args, args.workdir, needs_data=False)
    saved = Saved(args.workdir, config.dtype, config.model_fn)
    source = inputs.open_for(saved, args.source, args.split, dict(args.option))
    data = loading.data_paths(args.source, source).plus(saved.data_paths(config))
    output = Output(args.out, predictions.MARK, data)
    predictions.write(saved, config, source, output, args.top_k, args.on_error)
    output.announce(f"wrote {len(source):,} rows to {args.out}")
