"""The arithmetic of training: the loss, one step, and one evaluation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from ml_collections import ConfigDict

from jaxdata.batches.stacking import Batch
from jaxdata.loader import Loader
from jaxdata.ops.convert import label_vectors
from jaxdata.training import hosts, weights

State = dict[str, Any]  # "params", "optimizer", and in "batch_stats" all else that a model holds

_NOT_TRAINED = nnx.Not(nnx.Param)


def first_state(model: nnx.Module, optimizer: optax.GradientTransformation) -> State:
    params, others = (weights.of_model(model, kind) for kind in (nnx.Param, _NOT_TRAINED))
    return {"params": params, "batch_stats": others, "optimizer": jax.jit(optimizer.init)(params)}


def model_arrays(state: State) -> dict[str, Any]:
    return {**state["params"], **state["batch_stats"]}


def _losses(logits: jax.Array, label: jax.Array, kind: str, smoothing: float = 0.0) -> jax.Array:
    targets = label_vectors(label, logits.shape[1])
    if kind == "sigmoid":
        targets = optax.smooth_labels(targets, smoothing)
        return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, targets), axis=1)
    targets /= jnp.maximum(targets.sum(axis=1, keepdims=True), 1)
    return jnp.asarray(optax.softmax_cross_entropy(logits, optax.smooth_labels(targets, smoothing)))


def make_train_step(
    model: Any, optimizer: optax.GradientTransformation, config: ConfigDict, num_classes: int
) -> Callable[[State, Batch], tuple[State, jax.Array]]:
    def loss_of(params: Any, stats: Any, batch: Batch) -> tuple[jax.Array, Any]:
        current = weights.with_weights(model, {**params, **stats})
        logits, shape = current(batch["image"]), (len(batch["image"]), num_classes)
        if getattr(logits, "shape", None) != shape:  # too few logits would silently drop labels
            found = jax.tree.map(jnp.shape, logits)
            raise ValueError(f"the model must give logits of shape {shape}, not {found}")
        losses = _losses(
            logits.astype(jnp.float32), batch["label"], config.loss, config.label_smoothing
        )
        loss = losses.sum(where=batch["mask"]) / jnp.maximum(batch["mask"].sum(), 1)
        changed = weights.of_model(current, _NOT_TRAINED)
        return loss, {name: changed[name] for name in stats}  # without what a call has sown

    @functools.partial(jax.jit, donate_argnums=0, out_shardings=hosts.everywhere())
    def step(state: State, batch: Batch) -> tuple[State, jax.Array]:
        params, gradient_of = state["params"], jax.value_and_grad(loss_of, has_aux=True)
        (loss, stats), gradients = gradient_of(params, state["batch_stats"], batch)
        updates, moments = optimizer.update(gradients, state["optimizer"], params)
        params = optax.apply_updates(params, updates)
        return {"params": params, "batch_stats": stats, "optimizer": moments}, loss

    return step


def eval_logits(model: Any, arrays: dict[str, Any], images: jax.Array) -> jax.Array:
    current = weights.with_weights(model, arrays)
    current.eval()
    return jnp.asarray(current(images), jnp.float32)


def are_broken(logits: jax.Array) -> jax.Array:
    """Whether each row's logits fail to rank the classes. -inf for only some classes is fine."""
    return jnp.isnan(logits).any(axis=1) | ~jnp.isfinite(logits.max(axis=1))


def broken_error(what: str) -> ValueError:
    return ValueError(
        f"the model's logits are NaN or infinite for {what}, so it ranks no class. Check those "
        "images and Normalize; or train with a lower learning_rate, or in float32"
    )


def make_evaluation(
    model: Any, loader: Loader, loss: str
) -> Callable[[dict[str, Any]], dict[str, float]]:
    """A function from a model's arrays to its metrics, in which each example counts once."""

    @jax.jit
    def sums(arrays: dict[str, Any], batch: Batch) -> jax.Array:
        logits = eval_logits(model, arrays, batch["image"])
        _, best = jax.lax.top_k(logits, min(5, logits.shape[1]))
        hits = jnp.take_along_axis(label_vectors(batch["label"], logits.shape[1]), best, axis=1)
        losses = _losses(logits, batch["label"], loss)
        rows = [hits[:, 0], hits.max(axis=1), losses, are_broken(logits), batch["mask"]]
        return jnp.stack(rows).sum(axis=1, where=batch["mask"])

    def evaluate(arrays: dict[str, Any]) -> dict[str, float]:
        with iter(loader) as batches:
            parts = [sums(arrays, batch).tolist() for batch in batches]
        *totals, broken, count = map(sum, zip(*parts, strict=True))
        if broken:
            raise broken_error(f"{broken:,.0f} of {count:,.0f} evaluation examples")
        names = "eval_accuracy", "eval_accuracy_top5", "eval_loss"
        means = {name: total / max(count, 1) for name, total in zip(names, totals, strict=True)}
        return {**means, "eval_examples": int(count)}

    return evaluate
