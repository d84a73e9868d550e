"""Parses `tf.train.Example` and serialised tensors, whose schemas are declared here to protobuf."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from jaxdata.errors import DataError

_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type {
  name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
  name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
}
message_type {
  name: "Integers" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "floats" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "integers" number: 3 type_name: "Integers" oneof_index: 0 }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" }
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" }
  }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
message_type { name: "Side" field { name: "size" number: 1 type: TYPE_INT64 } }
message_type {
  name: "Shape" field { name: "sides" number: 2 label: LABEL_REPEATED type_name: "Side" }
}
message_type {
  name: "Tensor"
  field { name: "type" number: 1 type: TYPE_INT32 }
  field { name: "shape" number: 2 type_name: "Shape" }
  field { name: "content" number: 4 type: TYPE_BYTES }
}
"""
_TENSOR_TYPES: dict[int, Any] = {1: "f4", 2: "f8", 3: "i4", 4: "u1", 5: "i2", 6: "i1", 9: "i8"}
_TENSOR_TYPES |= {10: "?", 14: ml_dtypes.bfloat16, 17: "u2", 19: "f2", 22: "u4", 23: "u8"}


@functools.cache
def _message(name: str) -> Any:
    pool = descriptor_pool.DescriptorPool()  # not the default one, which TensorFlow may have filled
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def parse(record: bytes | memoryview) -> Mapping[str, Any]:
    """The features of a serialised example, for `value_of`."""
    try:
        features: Mapping[str, Any] = _message("Example").FromString(bytes(record)).features.feature
    except message.DecodeError:
        raise DataError("it is not a tf.train.Example") from None
    return features


def value_of(features: Mapping[str, Any], key: str, as_list: bool = False) -> Any:
    """A feature's values as a list, or its only value. None if the feature is missing."""
    if key not in features:
        return None
    kind = features[key].WhichOneof("kind")
    values = list(getattr(features[key], kind).value) if kind else []
    if as_list or len(values) != 1:
        return values
    return _tensor_or_bytes(values[0]) if kind == "bytes" else values[0]


def _tensor_or_bytes(data: bytes) -> Any:
    """The array in `data`, if it starts with a tensor's type and shape, or else `data`."""
    if data[:3:2] == b"\x08\x12" and data[1] in _TENSOR_TYPES:
        with contextlib.suppress(message.DecodeError, ValueError):
            tensor = _message("Tensor").FromString(data)
            values = np.frombuffer(tensor.content, _TENSOR_TYPES[tensor.type])
            return values.reshape([side.size for side in tensor.shape.sides])
    return data


def is_encoded(value: object) -> bool:
    """Whether a feature's value is a JPEG, PNG or WebP file."""
    return isinstance(value, bytes) and value.startswith((b"\xff\xd8\xff", b"\x89PNG", b"RIFF"))
