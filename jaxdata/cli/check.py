"""Decode everything, and list bad, blank and duplicated files. Bad files exit with 1."""

from __future__ import annotations

import argparse
import json

from jaxdata.cli import arguments
from jaxdata.datasets.inspection import check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser)
    arguments.add_threads(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    report = check(arguments.open_splits(args), args.threads, show_progress=not args.json)
    bad, duplicates = report["bad"], report["duplicates"]
    if args.json:
        print(json.dumps(report, indent=1))
    else:
        # Quoted, since a file's name may hold control characters.
        for kind in ("bad", "blank"):
            for item in report[kind]:
                print(f"{kind}: {item['path']!r}: {item['cause']}")
        for group in duplicates:
            print("duplicates:", ", ".join(repr(item["path"]) for item in group))
        total = sum(report["examples"].values())
        print(f"{total:,} examples, {len(bad):,} bad, {len(duplicates):,} in several splits")
        if report["blank"]:
            print(f"{len(report['blank']):,} load, but show nothing or nearly nothing")
    return 1 if bad else 0
