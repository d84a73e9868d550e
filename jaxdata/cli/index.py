"""Find the offsets in shards and build the JPEGs' seek index now, for a fast first epoch."""

from __future__ import annotations

import argparse

from jaxdata.cli import arguments
from jaxdata.datasets.indexing import index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser)
    arguments.add_part(parser)
    arguments.add_threads(parser)
    parser.add_argument("--offsets-only", action="store_true", help="build no seek index")


def run(args: argparse.Namespace) -> None:
    for split, source in arguments.open_splits(args).items():
        if args.offsets_only:  # which opening it has found
            print(f"{split}: {len(source):,} examples")
            continue
        found = index(source, part=args.part, threads=args.threads)
        size = f"{found.bytes / 1e6:,.1f} MB"
        print(f"{split}: {found.indexed:,} of {found.examples:,} images are indexed, in {size}")
        if other := found.examples - found.indexed - found.unstored:
            print(
                f"  {other:,} take no index: they are small, progressive, unreadable or not JPEGs"
            )
        if found.unstored:
            print(
                f"  {found.unstored:,} are left out: they do not parse cleanly, or the cache "
                "folder is unwritable, inside the dataset, or full (see JAXDATA_INDEX_GB)"
            )
