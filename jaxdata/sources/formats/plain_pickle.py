"""Reads a pickle of plain data and uint8 arrays, and runs none of the code that it names."""

from __future__ import annotations

import io
import pickle
import pickletools
from typing import Any

import numpy as np

from jaxdata.errors import DataError


class _Recorded:
    """Stands in for NumPy's constructors: it only keeps what they would have been given."""

    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> Any:
        if self.state is None:  # protocol 5
            data, dtype, shape, order = self.args[:4]
        else:
            _, shape, dtype, fortran, data = self.state
            order = "F" if fortran else "C"
        if dtype.args[0] not in ("u1", b"u1"):
            raise DataError(f"the pickle holds an array of {dtype.args[0]!r}, not of uint8")
        return np.frombuffer(data, np.uint8).reshape(shape, order=order)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        arrays = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in arrays:
            return type(name, (_Recorded,), {})  # a class of its own, since a pickle can alter it
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: text.encode("latin-1")
        raise DataError(f"the pickle asks to run {module}.{name}, which is refused")


def load_dict(data: bytes) -> dict[str, Any]:
    try:
        # The unpickler allocates whatever lengths and memo slots claim, so look at them first.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
                raise ValueError("a memo slot is out of range")
        content = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        return {
            text(key): value.array() if isinstance(value, _Recorded) else value
            for key, value in content.items()
        }
    except DataError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise DataError(f"this is not a whole pickle of a dict ({error})") from None


def text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
