"""Objects over a socket. Their arrays go from memory to memory, not through a pickle."""

from __future__ import annotations

import pickle
import socket
from typing import Any

import cloudpickle
import numpy as np

from jaxdata.system import memory
from jaxdata.system.numeric import Values


def send(connection: socket.socket, value: Any) -> None:
    buffers: list[pickle.PickleBuffer] = []
    pickled = cloudpickle.dumps(value, 5, buffers.append)
    parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
    connection.sendall(np.array([len(parts), *(part.nbytes for part in parts)], np.int64).data)
    for part in parts:
        connection.sendall(part)


def receive(connection: socket.socket) -> Any:
    (count,) = _read(connection, 8).view(np.int64).tolist()
    sizes = _read(connection, 8 * count).view(np.int64).tolist()
    pickled, *buffers = (_read(connection, size) for size in sizes)
    return pickle.loads(pickled.data, buffers=buffers)


def _read(connection: socket.socket, size: int) -> Values:
    array, done = memory.empty((size,)), 0
    while done < size:
        if not (count := connection.recv_into(array[done:].data, 0, socket.MSG_WAITALL)):
            raise EOFError
        done += count
    return array
