import functools
import shutil

import jax
import numpy as np
import pytest
from flax import nnx
from helpers import FIXTURES, ROOT, make_tree, metrics, python, run_python, wait_until
from programs.own_model import Stateful, get_config

from jaxdata import training


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_tree(tmp_path_factory.mktemp("own") / "data", 27, size=(8, 8))


def config_for(data, **fields):
    return {**get_config(), "steps": 7, "data": {"source": str(data)}, **fields}


@pytest.fixture(scope="module")
def run(data):
    return training.train(config_for(data, checkpoint_every=4), data.parent / "work")


def test_a_run_in_steps_ends_inside_an_epoch_and_evaluates_there(run):
    rows = metrics(run)
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6, 7]
    assert [row["step"] for row in rows if "eval_loss" in row] == [3, 6, 7]


def test_warmup_and_evaluation_can_be_in_steps(data, tmp_path):
    rows = metrics(training.train(config_for(data, warmup_steps=1, eval_every_steps=5), tmp_path))
    assert [row["learning_rate"] for row in rows[:2]] == pytest.approx([0.05, 0.1])
    assert [row["step"] for row in rows if "eval_loss" in row] == [5, 7]


def test_dropout_and_other_state_resume_exactly(data, run, tmp_path):
    resumed = shutil.copytree(run, tmp_path / "work")
    shutil.rmtree(resumed / "checkpoints/7")
    assert metrics(training.train(config_for(data), resumed)) == metrics(run)


class Shared(nnx.Module):
    """It takes `rngs` as NNX's layers do, uses one of them twice, and has an empty parameter."""

    def __init__(self, num_classes, width=3, *, rngs):
        self.first = self.second = nnx.Linear(width, num_classes, rngs=rngs)
        self.registers = nnx.Param(np.zeros((0, width), np.float32))

    def __call__(self, images):
        return self.second(self.first(images[:, 0, 0]))


@pytest.mark.parametrize(
    "model_fn", [Shared, functools.partial(Shared, width=3)], ids=["a class", "a partial"]
)
def test_a_module_in_nnxs_own_style_trains_and_loads(data, tmp_path, monkeypatch, model_fn):
    monkeypatch.chdir(tmp_path)
    workdir = training.train(config_for(data, model_fn=model_fn, model_options={}, steps=1))
    model = training.load(workdir, model_fn=model_fn).model
    assert workdir.name.startswith("Shared-")
    assert model.first is model.second and model.registers.shape == (0, 3)


def test_load_takes_the_function_and_gives_it_the_saved_options(run):
    model = training.load(run, model_fn=Stateful).model
    assert model.head.kernel.shape == (6, 3) and model.dropout.deterministic
    assert model.calls[...] == model.dropout.rngs.count[...] == 7
    assert model.norm.mean[...].any()


class Edited(Stateful):
    def __call__(self, images):
        return super().__call__(images) / 2


Edited.__name__ = "Stateful"


def test_edited_code_is_another_experiment_with_its_own_default_directory(
    data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    first, second, again = (
        training.train(config_for(data, model_fn=model_fn, steps=1))
        for model_fn in (Stateful, Edited, Edited)
    )
    assert second == again == first.with_name(f"{first.name}-2")
    with pytest.raises(ValueError, match=r"different experiment.*computes something else"):
        training.train(config_for(data, model_fn=Edited), first)


@pytest.mark.parametrize(
    ("model_fn", "message"),
    [
        (None, "made by Stateful. Pass it as model_fn="),
        (lambda count, rngs, widths: nnx.Linear(3, count, rngs=rngs), "makes another model"),
        (lambda count, rngs, widths: Stateful(count, rngs, (5,)), "the weights have no"),
        (Edited, "it computes something else"),
    ],
    ids=["none", "other layers", "other widths", "edited code"],
)
def test_load_refuses_another_function(run, model_fn, message):
    with pytest.raises(ValueError, match=message):
        training.load(run, model_fn=model_fn)


def test_load_refuses_a_function_with_other_arguments(run):
    with pytest.raises(ValueError, match="this run was trained with Stateful"):
        training.load(run, model_fn=functools.partial(Stateful, widths=(6,)))


class Shuffling(nnx.Module):
    """It draws something that is no array, and so is not saved."""

    def __init__(self, num_classes, rngs):
        self.order = tuple(jax.random.permutation(rngs.params(), 8).tolist())
        self.head = nnx.Linear(8, num_classes, rngs=rngs)

    def __call__(self, images):
        return self.head(images[:, 0, self.order, 0])


def test_load_builds_the_model_with_the_runs_seed(data, tmp_path):
    config = config_for(data, model_fn=Shuffling, model_options={}, steps=1, seed=1)
    model = training.load(training.train(config, tmp_path), model_fn=Shuffling).model
    assert model.order == Shuffling(3, nnx.Rngs(1)).order != Shuffling(3, nnx.Rngs(0)).order


def test_a_model_that_fails_at_once_leaves_its_work_directory_free(data, tmp_path):
    with pytest.raises(ValueError, match="logits of shape"):
        training.train(config_for(data, model_fn=lambda n, r, widths: Stateful(2, r)), tmp_path)
    assert len(metrics(training.train(config_for(data, steps=1), tmp_path))) == 1


@pytest.mark.parametrize(
    "change",
    [{"model_options": {"widths": (5,)}}, {"model_fn": functools.partial(Stateful, widths=(6,))}],
    ids=["options", "function"],
)
def test_another_model_is_another_experiment(data, run, change):
    with pytest.raises(ValueError, match=r"different experiment.*model was"):
        training.train(config_for(data, **change), run)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_fn": lambda count, r, widths: Stateful(2, r)}, r"logits of shape \(8, 3\)"),
        ({"model_fn": lambda count, rngs, widths: jax.nn.relu}, "must return an NNX module"),
        ({"model_fn": Stateful(3, nnx.Rngs(0))}, "must be a function"),
        ({"model_options": {"widths": np.array([6])}}, "give that with functools.partial"),
        ({"dtype": "bfloat16"}, "are for the ResNets"),
    ],
    ids=["too few logits", "no module", "a built module", "an array as an option", "a dtype"],
)
def test_a_mistake_is_named(data, tmp_path, fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        training.train(config_for(data, **fields), tmp_path)


@pytest.mark.parametrize("version", [3, 4])
def test_a_work_directory_of_each_later_version_still_loads_and_resumes(tmp_path, version):
    workdir = shutil.copytree(FIXTURES / f"run-v{version}", tmp_path / "run")
    config, (saved,) = config_for(FIXTURES / "pack-v1/images", steps=2), metrics(workdir)
    config["data"]["holdout"] = 0.34
    assert training.evaluate(config, workdir)["eval_loss"] == pytest.approx(
        saved["eval_loss"], 1e-4
    )
    assert metrics(training.train(config, workdir))[0] == saved
    assert training.load(workdir, model_fn=Stateful).model.calls[...] == 2


@pytest.mark.long
def test_the_vit_learns_and_a_killed_run_ends_with_the_losses_of_an_unbroken_one(tmp_path):
    fields = "steps=200", "checkpoint_every=30", "model_options.depth=2"
    command = (
        ROOT / "train.py",
        f"--config={ROOT}/configs/vit.py",
        *(f"--config.{f}" for f in fields),
    )
    env = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled")}
    run_python(*command, f"--workdir={tmp_path}/unbroken", env=env)
    with python(*command, f"--workdir={tmp_path}/killed", env=env):
        wait_until((tmp_path / "killed/checkpoints/60").exists)
    assert len(metrics(tmp_path / "killed")) < 20
    assert "from step 0 " not in run_python(*command, f"--workdir={tmp_path}/killed", env=env)
    assert metrics(tmp_path / "killed") == metrics(tmp_path / "unbroken")
    assert metrics(tmp_path / "killed")[-1]["eval_accuracy"] > 0.6
