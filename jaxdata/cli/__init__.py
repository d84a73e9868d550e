"""The `jaxdata` command. Each module here has `add_arguments` and `run` for one subcommand."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

import jaxdata
from jaxdata.cli import interrupts

_COMMANDS = (
    "train",
    "predict",
    "pack",
    "index",
    "bench",
    "info",
    "check",
    "stats",
    "preview",
    "prepare",
    "compile",
)
_EXPECTED = (ValueError, TypeError, OSError, ImportError, MemoryError, RuntimeError)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxdata", description=(jaxdata.__doc__ or "").partition("\n")[0]
    )
    parser.add_argument("--version", action="version", version=f"jaxdata {jaxdata.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        summary = (module := importlib.import_module(f"{__name__}.{name}")).__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with interrupts.never_lost():
            return _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        return _fail(interrupts.MESSAGE, interrupts.STATUS)


def _run(argv: Sequence[str]) -> int:
    from jaxdata.cli import arguments  # it imports JAX, which takes seconds: Ctrl-C may come

    args = arguments.parse(_parser(), argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _tell(f"warning: {message}")
            return int(args.run(args) or 0)
    except _EXPECTED as error:
        if args.traceback:
            traceback.print_exc()
        return _fail(f"error: {_describe(error)}", 1)


def _has_other_hosts() -> bool:
    return "jax" in sys.modules and bool(sys.modules["jax"].distributed.is_initialized())


def _fail(message: str, status: int) -> int:
    _tell(message)
    if _has_other_hosts():
        sys.stdout.flush()
        os._exit(status)  # a normal exit would wait for hosts that are waiting for this one
    return status


def _describe(error: BaseException) -> str:
    # JAX and Grain add a note on the frames that they hide, and no frames are shown here.
    notes = [note for note in getattr(error, "__notes__", ()) if "internal frames" not in note]
    text = " ".join([str(error) or type(error).__name__, *notes])
    if _has_other_hosts() and "NCCL" in text:  # the cause may be this host's driver or network
        return f"{text} (unless another host's output shows why, run with NCCL_DEBUG=WARN)"
    if _has_other_hosts() and ("Gloo" in text or "UNAVAILABLE" in text):
        return f"another host has failed or cannot be reached; see its output ({text:.200})"
    return text


def _tell(message: str) -> None:
    print(f"jaxdata: {message}", file=sys.stderr, flush=True)
