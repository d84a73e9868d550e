"""Objects between processes. Their arrays go from memory to memory, not through a pickle."""

from __future__ import annotations

import pickle
import socket
from typing import Any

import cloudpickle
import numpy as np

from jaxdata.system import memory
from jaxdata.system.numeric import Values

Packed = list[Values]  # a pickle and then its arrays, all as uint8, which any executor can carry


def packed(value: Any) -> Packed:
    buffers: list[pickle.PickleBuffer] = []
    pickled = cloudpickle.dumps(value, 5, buffers.append)
    return [np.frombuffer(part, np.uint8) for part in (pickled, *(b.raw() for b in buffers))]


def unpacked(parts: Packed) -> Any:
    return pickle.loads(parts[0].data, buffers=parts[1:])


def send(connection: socket.socket, value: Any) -> None:
    parts = packed(value)
    connection.sendall(np.array([len(parts), *map(len, parts)], np.int64).data)
    for part in parts:
        connection.sendall(part.data)


def receive(connection: socket.socket) -> Any:
    (count,) = _read(connection, 8).view(np.int64).tolist()
    sizes = _read(connection, 8 * count).view(np.int64).tolist()
    return unpacked([_read(connection, size) for size in sizes])


def _read(connection: socket.socket, size: int) -> Values:
    array, done = memory.empty((size,)), 0
    while done < size:
        if not (count := connection.recv_into(array[done:].data, 0, socket.MSG_WAITALL)):
            raise EOFError
        done += count
    return array
