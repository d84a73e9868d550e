"""What runs inside a process that `Processes` has started."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
import sys
import threading

import cv2

from jaxdata.executors import messages


def main() -> None:
    """Answers calls until standard input closes, which it does however the parent ends."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        initializer, descriptors = pickle.load(sys.stdin.buffer)
        cv2.setNumThreads(0)  # this process is ours, and has threads enough
        initializer()
        for descriptor in descriptors:
            threading.Thread(target=_answer, args=(descriptor,)).start()
        sys.stdin.buffer.read()
    os._exit(0)


def _answer(descriptor: int) -> None:
    with socket.socket(fileno=descriptor) as connection, contextlib.suppress(EOFError, OSError):
        while True:
            result = messages.receive(connection)()
            sys.stdout.flush()  # what transforms printed, since a worker is killed at the end
            messages.send(connection, result)
