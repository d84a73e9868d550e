"""The `jaxdata` command. Each module here has `add_arguments` and `run` for one subcommand."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

import jax

import jaxdata
from jaxdata.cli import arguments, bench, check, index, info, pack, prepare, preview, stats, train

_COMMANDS = (train, pack, index, bench, info, check, stats, preview, prepare)
_EXPECTED = (ValueError, TypeError, OSError, ImportError, MemoryError, RuntimeError)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxdata", description=jaxdata.__doc__)
    parser.add_argument("--version", action="version", version=f"jaxdata {jaxdata.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = arguments.parse(_parser(), sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _tell(f"warning: {message}")
            return int(args.run(args) or 0)
    except KeyboardInterrupt:
        _tell("interrupted")
        status = 130
    except _EXPECTED as error:
        if args.traceback:
            traceback.print_exc()
        _tell(f"error: {_describe(error)}")
        status = 1
    if jax.distributed.is_initialized():
        sys.stdout.flush()
        os._exit(status)  # a normal exit would wait for hosts that are waiting for this one
    return status


def _describe(error: BaseException) -> str:
    text = " ".join([str(error) or type(error).__name__, *getattr(error, "__notes__", ())])
    if jax.distributed.is_initialized() and any(w in text for w in ("Gloo", "NCCL", "UNAVAILABLE")):
        return f"another host has failed or was killed; see its output ({text:.200})"
    return text


def _tell(message: str) -> None:
    print(f"jaxdata: {message}", file=sys.stderr, flush=True)
