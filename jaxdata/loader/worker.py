"""What runs inside a worker process."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
import sys
import threading
import traceback
from concurrent.futures import Future
from typing import Any

import cloudpickle
import cv2

from jaxdata.batches.builder import BatchBuilder, Threads
from jaxdata.system import messages
from jaxdata.system.threads import thread_pool


def serve() -> None:
    """Builds batches until standard input closes, which it does however the parent ends."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        shared, descriptors, count = pickle.load(sys.stdin.buffer)
        cv2.setNumThreads(0)  # this process is ours, and has threads enough
        threads = Threads(thread_pool(count), count)
        builder = threads.pool.submit(shared.load)
        for descriptor in descriptors:
            threading.Thread(target=_answer, args=(descriptor, builder, threads)).start()
        sys.stdin.buffer.read()
    os._exit(0)


def _answer(descriptor: int, builder: Future[BatchBuilder], threads: Threads) -> None:
    with socket.socket(fileno=descriptor) as connection, contextlib.suppress(EOFError, OSError):
        while True:
            task = messages.receive(connection)
            result: Any
            try:
                result = builder.result().carry_out(task, threads)
            except Exception as error:
                result = _portable(error), traceback.format_exc()
            sys.stdout.flush()  # what transforms printed, since a worker is killed at the end
            messages.send(connection, result)


def _portable(error: Exception) -> Exception:
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
