"""Find the offsets in shards and build the JPEGs' seek index now, for a fast first epoch."""

from __future__ import annotations

import argparse
from concurrent.futures import Executor

from jaxdata.cli import arguments
from jaxdata.datasets import loading
from jaxdata.datasets.indexing import Coverage, index
from jaxdata.formats.shards.scans import PartScanned


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser)
    arguments.add_part(parser)
    arguments.add_threads(parser)
    arguments.add_cluster(parser)
    parser.add_argument("--offsets-only", action="store_true", help="build no seek index")


def run(args: argparse.Namespace) -> None:
    with arguments.cluster(args, only_own=args.offsets_only) as executor:
        try:
            splits = arguments.split_names(args)
        except PartScanned as done:  # the splits lie inside archives
            _report_part(args.source, done)
            return
        for split in splits:
            _index(args, split, executor)


def _index(args: argparse.Namespace, split: str, executor: Executor | None) -> None:
    try:
        source = loading.load(args.source, split=split, **dict(args.option))
    except PartScanned as done:
        _report_part(split, done)
        return
    if args.offsets_only:  # opening the source has found the offsets
        print(f"{split}: {len(source):,} examples")
    else:
        _report(split, index(source, part=args.part, threads=args.threads, executor=executor))


def _report_part(name: str, done: PartScanned) -> None:
    print(f"{name}: found the offsets in {done.own:,} of {done.total:,} shards")


def _report(split: str, found: Coverage) -> None:
    size = f"{found.bytes / 1e6:,.1f} MB"
    print(f"{split}: {found.indexed:,} of {found.examples:,} images are indexed, in {size}")
    if other := found.examples - found.indexed - found.unstored:
        print(f"  {other:,} take no index: they are small, progressive, unreadable or not JPEGs")
    if found.unstored:
        print(
            f"  {found.unstored:,} are left out: they do not parse cleanly, or the cache "
            "folder is unwritable, inside the dataset, or full (see JAXDATA_INDEX_GB)"
        )
