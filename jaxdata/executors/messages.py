"""Sends objects between processes. Their arrays travel beside the pickle, to save copies."""

from __future__ import annotations

import io
import pickle
import socket
from typing import Any

import cloudpickle
import numpy as np

from jaxdata.system import memory
from jaxdata.system.numeric import Values

Packed = list[Values]  # a pickle and then its arrays, all as uint8, which any executor can carry


def packed(value: Any, pickler: type[pickle.Pickler] = cloudpickle.Pickler) -> Packed:
    buffers: list[pickle.PickleBuffer] = []
    pickler(stream := io.BytesIO(), protocol=5, buffer_callback=buffers.append).dump(value)
    parts = stream.getbuffer(), *(buffer.raw() for buffer in buffers)
    return [np.frombuffer(part, np.uint8) for part in parts]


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
