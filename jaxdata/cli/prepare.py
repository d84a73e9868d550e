"""Turn ImageNet, as it is downloaded, into train/ and val/ class folders."""

from __future__ import annotations

import argparse
import os

from jaxdata.datasets import imagenet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", choices=["imagenet"])
    parser.add_argument(
        "inputs",
        nargs="+",
        help="the official tars and the devkit, a folder of them, Kaggle's folder, or one .tgz",
    )
    parser.add_argument("out", help="the folder to write")
    parser.add_argument("--denylist", metavar="FILE", help="validation image numbers to leave out")


def run(args: argparse.Namespace) -> None:
    if os.path.isfile(args.out):
        raise ValueError(f"{args.out} is a file; the last argument is the folder to write")
    for split in imagenet.prepare(args.inputs, args.out, denylist=args.denylist):
        print(f"{os.path.join(args.out, split)} is ready")
