"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import ast
import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import absl.flags

from jaxdata.datasets import loading
from jaxdata.executors import clusters
from jaxdata.formats.shards.scans import Division, divided
from jaxdata.sources.base import Source
from jaxdata.sources.file_names import split_name
from jaxdata.system import checks

_OVERRIDE = "--config."


def _literal(text: str) -> Any:
    """A Python value if `text` spells one, or else the text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, _literal(value)


def add_source(
    parser: argparse.ArgumentParser, split_by_default: str = "all", is_optional: bool = False
) -> None:
    parser.add_argument(
        "source",
        nargs="?" if is_optional else None,
        help="a dataset's name, a file or folder, or a glob of shards",
    )
    parser.add_argument(
        "--split",
        default=split_name(split_by_default),  # None, unless those words name a split
        help=f"train, val or test ({split_by_default})",
    )
    parser.add_argument(
        "--option",
        type=_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for jd.load, such as color=gray or labeled=False; it may be repeated",
    )


def split_names(args: argparse.Namespace) -> list[str]:
    return [args.split] if args.split else loading.splits(args.source, **dict(args.option))


def open_splits(args: argparse.Namespace) -> dict[str, Source]:
    options = dict(args.option)
    return {name: loading.load(args.source, split=name, **options) for name in split_names(args)}


def add_cluster(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--ray-address", metavar="ADDRESS", help="do the work on this Ray cluster")
    either.add_argument("--dask-address", metavar="ADDRESS", help="or on this Dask cluster")


@contextlib.contextmanager
def cluster(args: argparse.Namespace, only_own: bool = False) -> Iterator[Executor | None]:
    """Yields the executor that the flags name, or None.

    For sources opened in the block, that executor and `--part` also divide the scan of shards.
    """
    part = checks.part(args.part)
    with (
        clusters.connected(args.ray_address, args.dask_address) as executor,
        divided(Division(part, executor, only_own)),
    ):
        yield executor


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, help="by default, one for each core")


def _part(text: str) -> tuple[int, int]:
    try:
        index, count = map(int, text.split("/"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected I/N, not {text!r}") from None
    return index, count


def add_part(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--part", type=_part, default=(0, 1), metavar="I/N", help="do share I of N, counted from 0"
    )


def add_on_error(parser: argparse.ArgumentParser) -> None:
    choices = ("raise", "skip")
    parser.add_argument(
        "--on-error", choices=choices, default="raise", help="what to do at an unreadable image"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="FILE[:ARG]", help="a Python file that has get_config([ARG])"
    )
    parser.epilog = (
        "--config.FIELD=VALUE overrides a field, as in --config.data.source=DIR. "
        "--flagfile=FILE stands for the flags on that file's lines."
    )
    parser.set_defaults(overrides=[])


def read_config(args: argparse.Namespace, run: str | None = None, needs_data: bool = True) -> Any:
    """The config from `--config`, or else `run`'s saved one or the default, with the overrides."""
    from jaxdata.training import config, flags  # Flax and Orbax are slow to import

    overrides = [flags.Override(field, text, _literal(text)) for field, text in args.overrides]
    if run and not args.config:
        return config.checked(flags.overridden(config.read_saved(run), overrides))
    return config.checked(flags.read(args.config, overrides), needs_data)


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """`parse_args` with flag files read, and `--config.FIELD=VALUE` gathered in `overrides`."""
    try:
        words = iter(absl.flags.FlagValues().read_flags_from_files(argv))
    except absl.flags.Error as error:
        parser.error(str(error))
    rest, overrides = [], []
    for word in words:
        if word.startswith(_OVERRIDE):
            field, equals, value = word.removeprefix(_OVERRIDE).partition("=")
            if not equals and (value := next(words, "--")).startswith("--"):
                parser.error(f"{word} needs a value: {word}=VALUE, such as true or false")
            overrides.append((field, value))
        else:
            rest.append(word)
    args = parser.parse_args(rest)
    if overrides and "overrides" not in args:
        parser.error("this command takes no config")
    args.overrides = overrides
    return args
