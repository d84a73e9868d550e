import shutil

import numpy as np
import optax
import pytest
from helpers import FIXTURES, metrics

from jaxdata import training
from jaxdata.training import experiment
from jaxdata.training.config import checked
from jaxdata.training.optimizers import make_optimizer


@pytest.mark.parametrize("decay", [0.02, 0.0])
def test_lamb_makes_timms_updates(decay):
    timm, names = np.load(FIXTURES / "lamb.npz"), ("kernel", "bias", "scale", "zero.kernel")
    optimizer = make_optimizer(
        checked({"optimizer": "lamb", "weight_decay": decay}), lambda _: 0.008
    )
    params = {name: timm[f"first/{name}"] for name in names}
    state = optimizer.init(params)
    for step in range(6):
        gradients = {name: timm[f"gradients/{name}"][step] for name in names}
        updates, state = optimizer.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
        for name in names:
            np.testing.assert_allclose(
                params[name], timm[f"decay {decay}/{name}"][step], 1e-4, 1e-7
            )


@pytest.mark.long
def test_a_run_with_the_earlier_lamb_opens_and_goes_on_with_it(tmp_path):
    workdir = shutil.copytree(FIXTURES / "run-v2-lamb", tmp_path / "run")
    config = {"epochs": 2, "batch_size": 8, "optimizer": "lamb", "learning_rate": 0.01}
    config["data"] = {"source": str(FIXTURES / "pack-v1/images"), "holdout": 0.34}
    (saved,) = metrics(workdir)
    assert training.evaluate(config, workdir)["eval_loss"] == pytest.approx(
        saved["eval_loss"], 1e-3
    )
    training.train(config | {"epochs": 3}, workdir)
    # What the release that began it gives. With timm's LAMB, the last is 0.7571.
    assert [row["loss"] for row in metrics(workdir)] == pytest.approx(
        [0.74833, 0.68763, 0.73405], 1e-3
    )
    assert experiment.uses_optax_lamb(experiment.read(workdir))  # for the next resume too
