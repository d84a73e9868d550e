"""What an iterator saves, and the fingerprint that ties it to one stream of batches."""

from __future__ import annotations

import copy
import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxdata.batches.views import View
from jaxdata.ops.description import as_state
from jaxdata.ops.detail import in_detail
from jaxdata.samplers.steps import Order
from jaxdata.sources import contents
from jaxdata.sources.base import Source
from jaxdata.sources.contents import Sample

_VERSION = 3
_ORDER = "order"  # a state's key for the earlier version whose order it follows, if any
_LENGTH = "the sampler's length"
VERSION_1_KEYS = (
    *("data", "seed", "batch_size", "shuffle"),
    *("drop_remainder", "repeats", "weights", "transforms"),
)


class Identity:
    """The data and settings that decide a loader's batches. It writes states and checks them."""

    def __init__(self, source: Source, bucket_views: Sequence[list[View]], order: Order) -> None:
        each = [{view.name: view.ops for view in views} for views in bucket_views]
        weights, ops = order.cumulative_weights, each if len(each) > 1 else each[0]
        self._source, self._function = source, order.function
        self._order: dict[str, int] = {}
        # The settings are described at once, since a transform may change as it is used.
        self._settings = {
            "data": _described(source),
            "seed": order.seed,
            "batch_size": order.batch_size,
            "shuffle": order.lanes.blocks_in_words
            if order.lanes
            else order.shuffle and weights is None,
            "drop_remainder": order.drop_remainder,
            "repeats": order.repeats,
            "weights": _shares(order) if weights is None else as_state(weights),
            "transforms": as_state(ops),
            "transforms in detail": in_detail(ops),
            "color": source.color,
            "exif": bool(source.exif),
            "loss": source.loss,
        }
        if order.chosen:
            self._settings["sampler"] = order.chosen.description

    def with_version_2_order(self) -> Identity:
        identity = copy.copy(self)
        identity._order = {_ORDER: 2}
        return identity

    @property
    def reads_examples(self) -> bool:
        """Whether computing the fingerprint has to read a dataset that may be another library's."""
        return not self._source.names and "fingerprint" not in vars(self)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The part of the fingerprint that reads no example of a source with names."""
        return self._settings | Sample.of(self._source)._asdict()

    @functools.cached_property
    def fingerprint(self) -> dict[str, Any]:
        return self.settings | {"contents": contents.contents_of(self._source)}

    def state(self, step: int) -> dict[str, Any]:
        fingerprint = copy.deepcopy(self.fingerprint)
        fingerprint |= self._of_function(step)
        return {"version": _VERSION, "step": step, **self._order, "fingerprint": fingerprint}

    def _of_function(self, step: int) -> dict[str, Any]:
        """The fingerprint's part for a sampler function, which must repeat an unfinished epoch."""
        if not (function := self._function):
            return {}
        epoch, place = divmod(step, function.batching.steps(function.length))
        checksum = f"{function.checksum(epoch):08x} in epoch {epoch}" if place else None
        return {_LENGTH: function.length, "the sampler's indices": checksum}

    def restored_step(self, state: Any) -> int:
        """Returns a state's step, after a check that the state is from the same batches."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise ValueError(f"this is not the state of a jaxdata iterator: {state!r:.200}")
        if state["version"] not in range(1, _VERSION + 1):
            raise ValueError(
                f"the state has version {state['version']}; upgrade jaxdata to read it"
            )
        step, saved = state.get("step"), state.get("fingerprint")
        if not (
            isinstance(step, numbers.Integral) and int(step) >= 0 and isinstance(saved, Mapping)
        ):
            raise ValueError(f"the state is damaged: {state!r:.200}")
        current = {key: self._settings[key] for key in VERSION_1_KEYS}
        # Under version 1, a folder took no labels from a table beside its images.
        if state["version"] == 1 and saved.get("data") == _described(_unlabelled(self._source)):
            del current["data"]
        # Before version 3, names held the query of their shard's address, such as a signature.
        elif state["version"] < 3 and any(store.has_queries for store in self._source.stores):
            digest = str(saved.get("data")).rpartition(" ")[2]
            current["data"] = _described(self._source, digest)
        changes = differences(saved, current | {"sampler": self._settings.get("sampler")})
        if self._function and not changes:
            self._function.expect(saved.get(_LENGTH, 0))
            changes = differences(saved, self._of_function(int(step)))
        if not changes and state["version"] > 1:
            changes = "; ".join(filter(None, self._finer_changes(saved)))
        if changes:
            error = ValueError(f"the state is from a different loader: {changes}.")
            if self._source.former and saved.get("data") != self._settings["data"]:
                error.add_note(
                    f"If an earlier release saved it, open the data with {self._source.former}"
                )
            error.add_note(f"If that is meant, go on with loader.iter({step})")
            raise error
        return int(step)

    def _finer_changes(self, saved: Mapping[str, Any]) -> Iterator[str]:
        """Yields the differences in what only states of version 2 and later record."""
        now, keys = self.settings, ["transforms in detail", "exif"]
        if now["color"] and saved.get("color"):  # arrays have none, and their packs do
            keys.append("color")
        yield differences(saved, {key: now[key] for key in keys})
        if saved.get("loss") != now["loss"]:
            was, is_now = (text or "as they came" for text in (saved.get("loss"), now["loss"]))
            yield f"the images were {was} and are now {is_now}"
            return
        for key in ("labels", "pixels"):
            pairs = zip(saved.get(key) or (), now[key], strict=False)
            if count := sum(bool(first and second and first != second) for first, second in pairs):
                yield f"{count} of {len(now[key])} sampled examples have other {key}"
                return
        if "contents" in saved:
            both = saved["contents"], self.fingerprint["contents"]
            yield contents.other_images(*both)
            yield from contents.other_fields(*both, self._source)


def has_version_2_order(state: Mapping[str, Any]) -> bool:
    return bool(state.get(_ORDER, state["version"]) <= 2)


def _described(source: Source, digest: str = "") -> str:
    return f"{len(source)} examples, with names and labels {digest or source.digest()}"


def _shares(order: Order) -> str:
    if order.mixture is None:
        return "none"
    parts = zip(order.mixture.members, order.mixture.shares, strict=True)
    return ", ".join(f"{share:.9g} for {len(own)} examples from {own[0]}" for own, share in parts)


def _unlabelled(source: Source) -> Source:
    if source.names is not None:
        source = copy.copy(source)
        source.labels = None
    return source


def differences(saved: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{key} was {saved.get(key)!r:.500} and is now {value!r:.500}"
        for key, value in current.items()
        if saved.get(key) != value
    )
