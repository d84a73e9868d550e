"""Which edits of a model's code make it another model."""

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

from jaxdata.training import computation


def model_with(function):
    class Model(nnx.Module):
        def __init__(self):
            self.head = nnx.Linear(3, 2, rngs=nnx.Rngs(0))

        def __call__(self, images):
            return self.head(function(images))

    return Model()


def summed(step, x):
    return jax.lax.scan(lambda total, row: (step(total, row), None), x[0], x)[0][:2, 0]


def has_changed(before, after):
    saved = computation.traced(model_with(before), [2, 4, 4, 3], "float32")
    assert saved and not computation.has_changed(saved, model_with(before))
    return computation.has_changed(saved, model_with(after))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x[:, 0, 0], lambda x: x[:, 1, 1]),
        (lambda x: x.max(1).sum(1), lambda x: x.max(2).sum(1)),
        (lambda x: (x**2).sum((1, 2)), lambda x: (x**3).sum((1, 2))),
        (lambda x: nnx.relu(x - 1).sum((1, 2)), lambda x: (nnx.relu(x) - 1).sum((1, 2))),
        (lambda x: summed(jnp.add, x), lambda x: summed(jnp.maximum, x)),
    ],
    ids=["a slice", "an axis", "a power", "the order", "a loop's body"],
)
def test_an_edit_that_keeps_all_shapes_is_noticed(before, after):
    assert has_changed(before, after)


@pytest.mark.parametrize(
    "wrap",
    [jax.jit, jax.checkpoint, lambda f: lambda x: (x.max(), f(x.astype("bfloat16")))[1]],
    ids=["jit", "remat", "a cast and an unused value"],
)
def test_how_it_is_compiled_may_change(wrap):
    def pooled(x):
        return nnx.relu(x).max((1, 2))

    assert not has_changed(pooled, wrap(pooled))
