"""Makes a loader's order from its arguments and its source."""

from __future__ import annotations

import warnings

import numpy.typing as npt

from jaxdata.fields.label import UNREADABLE, only_labels
from jaxdata.samplers.base import Batching, Sampler
from jaxdata.samplers.buckets import Buckets, BucketSampler, assigned
from jaxdata.samplers.classes import Classes, ClassSampler
from jaxdata.samplers.function import EpochFunction, FunctionSampler
from jaxdata.samplers.steps import Order
from jaxdata.samplers.weights import balanced_weights, cumulative_weights
from jaxdata.sources import scanning
from jaxdata.sources.base import Source, require_images
from jaxdata.system import checks

Chosen = Buckets | Classes | EpochFunction | None


def order_of(
    source: Source,
    batching: Batching,
    chosen: Chosen,
    weights: str | npt.ArrayLike | None,
    repeats: int,
    buffer: int | None,
) -> Order:
    clashes = {
        "shuffle_buffer=, which reads neighbours together": buffer is not None,
        "weights=; a function can draw by weight itself": weights is not None,
        "repeats=; a function can repeat indices itself": repeats > 1,
        "a mixture's shares; join the parts with jd.concat": source.drawn_mixture is not None,
    }
    for clash in (text for text, applies in clashes.items() if applies and chosen is not None):
        raise ValueError(f"a sampler decides the whole order, so it cannot go with {clash}")
    if isinstance(weights, str):
        checks.one_of("weights", weights, ["balanced"])
        weights = balanced_weights(only_labels(source.all_labels()), UNREADABLE)
    return Order(
        *batching,
        repeats=repeats,
        cumulative_weights=None if weights is None else cumulative_weights(weights, len(source)),
        mixture=source.drawn_mixture,
        buffer=buffer,
        row_group_edges=source.row_group_edges,
        chosen=_sampler(chosen, source, batching) if chosen is not None and len(source) else None,
    )


def _sampler(chosen: Chosen, source: Source, batching: Batching) -> Sampler:
    if isinstance(chosen, Buckets):
        require_images(source, "Buckets")
        sizes = scanning.sizes_in_stretches(source.table, None)
        return BucketSampler(batching, chosen, assigned(chosen, sizes))
    if isinstance(chosen, Classes):
        return ClassSampler(batching, chosen, only_labels(source.all_labels()))
    if isinstance(chosen, type) or not callable(chosen):
        raise TypeError(
            "sampler must be Buckets(...) or Classes(...) from jd.samplers, or a function from an "
            f"epoch to its indices, not {chosen!r:.80}"
        )
    if batching.shuffle:
        raise ValueError("a function's indices are taken in their order, so leave out shuffle=True")
    return FunctionSampler(batching, chosen)


def warn_of_wasted_reads(order: Order, rows: int) -> None:
    """Warns if an order fetches data many times over. This host reads `rows` of each batch."""
    if order.row_group_edges is not None and order.is_random and not order.buffer:
        instead = " in place of weights=" * (order.cumulative_weights is not None)
        advice = "Run" if order.chosen else f"Pass shuffle_buffer=10_000 or so{instead}, or run"
        warnings.warn(
            "a full shuffle of Parquet reads a whole row group for each example. "
            f"{advice} `jaxdata pack`",
            stacklevel=3,
        )
    hosts = order.batch_size // rows
    if (
        (lanes := order.lanes)
        and lanes.lane_count < hosts
        and lanes.buffer < hosts * lanes.examples_a_lane
    ):
        warnings.warn(
            f"shuffle_buffer={order.buffer} has room for {lanes.lane_count} of {hosts} hosts, so "
            f"several fetch the same blocks. It takes {hosts * lanes.examples_a_lane}",
            stacklevel=3,
        )
