"""The metadata that TFDS writes beside a dataset's shards."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.label import checked_classes, numbered_classes
from jaxdata.system.places import Place
from jaxdata.system.texts import from_json

INFO, _FEATURES = "dataset_info.json", "features.json"

_SHAPED = ("tensor", "boundingBox")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class _Feature(NamedTuple):
    kind: str  # such as "image", "classLabel" or "tensor"
    facts: Mapping[str, Any]
    is_sequence: bool


class Info:
    """A TFDS dataset's features and shard lengths. It is empty for any other folder."""

    def __init__(self, folder: Place) -> None:
        self._folder = folder
        self.features: dict[str, _Feature] = {}
        self.lengths: dict[str, int] = {}  # by the name of each shard
        self.supervised: list[str] = []
        if not (folder / _FEATURES).exists():
            return
        try:
            self.features = dict(_flattened(self._json(_FEATURES), (), False))
            if (folder / INFO).exists():
                self._take(self._json(INFO))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(f"its {_FEATURES} or {INFO} cannot be read ({error})", folder) from None

    def _json(self, name: str) -> Any:
        return from_json((self._folder / name).read())

    def _take(self, info: Mapping[str, Any]) -> None:
        keys = info.get("supervisedKeys", {})
        items = [item.get("featureKey") for item in keys.get("tuple", {}).get("items", [])]
        self.supervised = list(filter(None, items or [keys.get("input"), keys.get("output")]))
        for split in info.get("splits", []):
            lengths = split.get("shardLengths", [])
            for number, length in enumerate(lengths):
                name = _TEMPLATE.format(
                    DATASET=info["name"],
                    SPLIT=split["name"],
                    FILEFORMAT=info.get("fileFormat", "tfrecord"),
                    SHARD_X_OF_Y=f"{number:05d}-of-{len(lengths):05d}",
                )
                self.lengths[name] = int(length)

    def likely(self, kind: str) -> list[str]:
        """The keys of the supervised features of a kind, or else of all features of that kind."""
        keys = [key for key, feature in self.features.items() if feature.kind == kind]
        return [key for key in keys if key in self.supervised] or keys

    def classes(self, key: str | None) -> list[str] | None:
        """The class names of a feature, if it is a class label."""
        if key not in self.features or (feature := self.features[key]).kind != "classLabel":
            return None
        file = self._folder / f"{key.replace('/', '-')}.labels.txt"
        count = feature.facts.get("numClasses")
        if not file.exists():
            return numbered_classes(int(count)) if count else None
        names = list(filter(None, map(str.strip, file.text().split("\n"))))
        if count and len(names) != int(count):
            raise DataError(f"it names {len(names)} classes, and {_FEATURES} says {count}", file)
        return checked_classes(names)

    def shaped(self, key: str, value: Any) -> Any:
        """A value in its declared shape. Examples hold tensors as flat lists or as bytes."""
        feature = self.features.get(key)
        if isinstance(value, np.ndarray | None) or not feature or feature.kind not in _SHAPED:
            return value
        stored = feature.facts.get("shape", {}).get("dimensions", [])
        shape = [-1] * feature.is_sequence + [int(side) for side in stored]
        try:
            if (encoding := feature.facts.get("encoding", "none")) != "none":
                parts = value if isinstance(value, list) else [value]
                data = b"".join(map(zlib.decompress, parts) if encoding == "zlib" else parts)
                return np.frombuffer(data, feature.facts["dtype"]).reshape(shape)
            return np.reshape(value, shape).tolist() if len(shape) > 1 else value
        except (ValueError, TypeError, KeyError, zlib.error) as error:
            raise DataError(f"its {key!r} is not what {_FEATURES} says ({error})") from None


def _flattened(
    node: Mapping[str, Any], path: tuple[str, ...], is_sequence: bool
) -> Iterator[tuple[str, _Feature]]:
    """Each feature, by its key. From the layout of TFDS before 4.5, only kinds are read."""
    if old_type := node.get("type", "").rpartition(".")[2]:
        kind, facts = old_type[0].lower() + old_type[1:], node["content"]
    else:
        kind = next((key for key in node if isinstance(node[key], Mapping)), "")
        facts = node.get(kind, {})
    if kind == "featuresDict":
        features = facts.get("features", facts) if old_type else facts["features"]
        for key, inner in features.items():
            yield from _flattened(inner, (*path, key), is_sequence)
    elif kind == "sequence":
        yield from _flattened(facts["feature"], path, True)
    else:
        yield "/".join(path), _Feature(kind, {} if old_type else facts, is_sequence)
