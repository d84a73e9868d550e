"""Write a dataset as a pack, which loads faster. By default it gives the same batches."""

from __future__ import annotations

import argparse
import os
from concurrent.futures import Executor

from jaxdata.cli import arguments
from jaxdata.datasets import loading
from jaxdata.datasets.packing import scratch
from jaxdata.datasets.packing.plan import chosen_encoding
from jaxdata.datasets.packing.writer import pack
from jaxdata.formats.pack.manifest import ENCODINGS
from jaxdata.formats.shards.staging import CompressedError
from jaxdata.sources.base import Source
from jaxdata.system import storage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser)
    parser.add_argument("out", help="a new folder; several splits each get a folder inside it")
    parser.add_argument(
        "--encoding",
        choices=ENCODINGS,
        help="the original files (the default), raw pixels, or lossy tiled JPEG, which --max-side "
        "or --quality alone also selects",
    )
    parser.add_argument("--max-side", type=int, help="shrink to this longer side (tiled: 500)")
    parser.add_argument("--quality", type=int, help="the quality of tiled JPEG (90)")
    parser.add_argument("--shard-size", type=int, help="examples in each shard")
    arguments.add_part(parser)
    arguments.add_on_error(parser)
    arguments.add_threads(parser)
    arguments.add_cluster(parser)


def run(args: argparse.Namespace) -> None:
    cache = storage.cache_root(dict(args.option).get("cache_dir"))
    scratch.remove_abandoned(cache)
    with arguments.cluster(args) as executor:
        try:
            _pack(args, arguments.open_splits(args), executor)
        except CompressedError:
            with scratch.scratch_folder(cache) as folder:
                args.option += [("stage", True), ("cache_dir", folder)]
                _pack(args, arguments.open_splits(args), executor)


def _pack(args: argparse.Namespace, splits: dict[str, Source], executor: Executor | None) -> None:
    for source in splits.values():
        storage.refuse_inside(
            storage.absolute(args.out), loading.data_paths(args.source, source).places
        )
    names = ("encoding", "max_side", "quality", "shard_size", "part", "on_error", "threads")
    for split, source in splits.items():
        out = os.path.join(args.out, split) if len(splits) > 1 else args.out
        complete = pack(
            source, out, executor=executor, **{name: getattr(args, name) for name in names}
        )
        print(f"{out} is complete" if complete else f"{out} still waits for other parts")
    if chosen_encoding(args.encoding, args.max_side, args.quality) == "tiled":
        print("The images are re-encoded, with some loss. --encoding original keeps their bytes.")
