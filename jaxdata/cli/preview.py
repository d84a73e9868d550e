"""Draw some of a source's examples, or else a step's batch under a config, in a PNG grid."""

from __future__ import annotations

import argparse
from typing import Any

import jax

from jaxdata import ops
from jaxdata.cli import arguments
from jaxdata.datasets import loading
from jaxdata.drawing import png
from jaxdata.drawing.batch import show
from jaxdata.fields.spatial import independent_among
from jaxdata.loader import Loader
from jaxdata.system import checks
from jaxdata.system.outputs import DataPaths, Output

_SIDE, _FRAMES = 224, 4
_OUT = "preview.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser, "train", is_optional=True)
    arguments.add_config(parser)
    parser.add_argument("--step", type=int, default=0, help="from 0")
    parser.add_argument("--eval", action="store_true", help="show an evaluation batch")
    parser.add_argument("--rows", type=int, default=64, help="at most this many (%(default)s)")
    parser.add_argument("--out", metavar="FILE", help=f"by default {_OUT}")


def run(args: argparse.Namespace) -> None:
    loader, data = _under_config(args) if args.source is None else _as_it_is(args)
    output = Output(args.out or _OUT, png.MARK, data, is_named=bool(args.out))
    if args.step < 0 or (loader.epochs and args.step >= len(loader)):
        raise ValueError(
            "--step must be from 0" + (f" to {len(loader) - 1}" if loader.epochs else "")
        )
    png.save(show(loader[args.step], loader, rows=args.rows), output)
    output.announce(f"wrote {output.path}")


def _under_config(args: argparse.Namespace) -> tuple[Loader, DataPaths]:
    from jaxdata.training.data import Data, eval_loader

    if args.option or args.split != "train":
        raise ValueError("--option and --split go with a source, and not with a config")
    data = Data.open(config := arguments.read_config(args))
    if args.eval:
        return eval_loader(data.evaluation, data.eval_ops, config), data.splits.paths
    return data.train_loader(), data.splits.paths


def _as_it_is(args: argparse.Namespace) -> tuple[Loader, DataPaths]:
    if args.config or args.overrides or args.eval:
        raise ValueError("--config and --eval go without a source; see --split and --option")
    (source,) = arguments.open_splits(args).values()
    fitting: list[Any] = [ops.UniformFrames(_FRAMES)] * source.has_frames
    fitting += [ops.ResizeToFit(_SIDE), ops.PadToSize(_SIDE, center=True)]
    others = {key: [ops.Of(key), *fitting] for key in independent_among(source.fields)}
    loader = Loader(
        source,
        ({"image": fitting} if source.has_images or not others else {}) | others,
        batch_size=min(checks.integer("--rows", args.rows), len(source)),
        shuffle=source.row_group_edges is None,
        sharding=jax.local_devices()[0],
    )
    return loader, loading.data_paths(args.source, source)
