"""Makes Ctrl-C end a command with one line, whenever it comes."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

STATUS = 130
MESSAGE = "interrupted"

_SECONDS_TO_UNWIND = 3


@contextlib.contextmanager
def never_lost() -> Iterator[None]:
    """Makes sure that Ctrl-C ends the block with `KeyboardInterrupt`, or else ends the process.

    Python drops that exception in a destructor, and libraries turn it into other errors.
    """
    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    deadline, report = threading.Timer(_SECONDS_TO_UNWIND, _end_now), sys.unraisablehook

    def handle(_: int, frame: FrameType | None) -> None:
        files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        # An extension module that is interrupted as it loads can crash.
        if deadline.ident or any(file.startswith("<frozen importlib") for file in files):
            _end_now()
        deadline.start()
        raise KeyboardInterrupt

    def report_others(unraisable: Any) -> None:
        if unraisable.exc_type is not KeyboardInterrupt:
            report(unraisable)

    sys.unraisablehook = report_others
    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        deadline.cancel()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = report
        if deadline.ident:
            raise KeyboardInterrupt


def _end_now() -> None:
    """Exits without unwinding. That is safe, since every file that we write survives a kill."""
    show_cursor = "\x1b[?25h" if os.isatty(2) else ""  # which a progress bar hides
    os.write(2, f"{show_cursor}jaxdata: {MESSAGE}\n".encode())
    os._exit(STATUS)
