"""Compile all kernels now, as for a container image, so that no first batch waits for them."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command takes no arguments."""


def run(args: argparse.Namespace) -> None:
    from jaxdata.system import kernels

    print(f"The kernels are ready in {kernels.compile_all()}")
