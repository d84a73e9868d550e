"""Draw one step's batch, as the model sees it, in a labelled PNG grid."""

from __future__ import annotations

import argparse
import pathlib

from jaxdata.cli import arguments
from jaxdata.system import storage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    parser.add_argument("--step", type=int, default=0, help="from 0")
    parser.add_argument("--eval", action="store_true", help="show an evaluation batch")
    parser.add_argument("--rows", type=int, default=64, help="at most this many (%(default)s)")
    parser.add_argument("--out", default="preview.png", metavar="FILE")


def run(args: argparse.Namespace) -> None:
    from jaxdata.training.data import Data, eval_loader
    from jaxdata.training.preview import draw_batch

    data = Data.open(config := arguments.read_config(args))
    data.refuse_inside(args.out)
    ops = data.eval_ops if args.eval else data.train_ops
    loader = eval_loader(data.evaluation, ops, config) if args.eval else data.train_loader()
    if not 0 <= args.step < len(loader):
        raise ValueError(f"--step must be from 0 to {len(loader) - 1}")
    grid = draw_batch(loader[args.step], ops, data.classes, data.color, args.rows)
    with storage.replacing(pathlib.Path(args.out)) as partial:
        grid.save(partial, "PNG")
    print(f"wrote {args.out}")
