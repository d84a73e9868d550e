"""The learning rate's schedule, and the optimisers."""

from __future__ import annotations

from typing import Any

import optax
from ml_collections import ConfigDict

_LAMB_GRADIENT_NORM, _LAMB_EPSILON = 1.0, 1e-6


def learning_rates(config: ConfigDict, steps: int, steps_per_epoch: int) -> optax.Schedule:
    warmup, peak = config.warmup_steps, config.learning_rate
    if warmup is None:
        warmup = round(config.warmup_epochs * steps_per_epoch)
    warmup = min(warmup, steps // 2)
    return optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, steps)


def make_optimizer(
    config: ConfigDict, rates: optax.Schedule, *, optax_lamb: bool = False
) -> optax.GradientTransformation:
    """The optimiser that `config` names. `optax_lamb` is for runs that began with Optax's LAMB."""
    if config.optimizer == "sgd":
        return optax.chain(
            optax.add_decayed_weights(config.weight_decay, _kernels),
            optax.sgd(rates, config.momentum, nesterov=True),
        )
    if config.optimizer == "adamw" or optax_lamb:
        adaptive = optax.adamw if config.optimizer == "adamw" else optax.lamb
        return adaptive(rates, config.momentum, weight_decay=config.weight_decay, mask=_kernels)
    return _lamb(rates, config.momentum, config.weight_decay)


def _kernels(params: dict[str, Any]) -> dict[str, bool]:
    return {name: name.endswith("kernel") for name in params}


def _lamb(rates: optax.Schedule, momentum: float, decay: float) -> optax.GradientTransformation:
    """LAMB as timm has it: with clipped gradients, and a trust ratio only for weights that decay.

    `optax.lamb` gives that ratio to all parameters, so one that starts at zero hardly moves.
    """
    steps = optax.chain(
        optax.scale_by_adam(momentum, eps=_LAMB_EPSILON),
        optax.add_decayed_weights(decay, _kernels),
        optax.masked(optax.scale_by_trust_ratio(), _kernels) if decay else optax.identity(),
        optax.scale_by_learning_rate(rates),
    )
    clip = optax.clip_by_global_norm(_LAMB_GRADIENT_NORM)

    # Clipping stays out of the chain, since checkpoints name its states by their places.
    def update(gradients: Any, state: Any, params: Any = None) -> Any:
        return steps.update(clip.update(gradients, optax.EmptyState())[0], state, params)

    return optax.GradientTransformation(steps.init, update)
