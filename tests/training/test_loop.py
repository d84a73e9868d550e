import json
import shutil

import jax
import numpy as np
import pytest
from flax import nnx
from helpers import FIXTURES, make_tree, metrics, noise, run_python, snapshot, write
from PIL import Image
from safetensors.numpy import save_file
from shard_files import examples, write_shards
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxdata as jd
from jaxdata import training
from jaxdata.cli import main
from jaxdata.training import steps, weights
from jaxdata.training.config import checked
from jaxdata.training.resnet import abstract_resnet
from jaxdata.training.splits import open_splits


def tiny(source, **fields):
    data = {"source": str(source), **fields.pop("data", {})}
    return {"epochs": 2, "batch_size": 8, "log_every": 1, "data": data, **fields}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    make_tree(folder / "data/train", 24, size=(12, 12))
    make_tree(folder / "data/val", 5, size=(12, 12), seed=1)
    training.train(tiny(folder / "data"), folder / "work")
    return folder


@pytest.mark.long
def test_the_default_run_reaches_82_percent(tmp_path):
    assert "top-1" in run_python("-m", "jaxdata", "train", cwd=tmp_path)
    (workdir,) = tmp_path.glob("runs/*")
    assert metrics(workdir)[-1]["eval_examples"] == 1000
    assert metrics(workdir)[-1]["eval_accuracy"] >= 0.82


def test_a_run_writes_metrics_scalars_and_its_config(run):
    rows = metrics(run / "work")
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert [row.get("eval_examples") for row in rows] == [None, None, 5] * 2
    scalars = EventAccumulator(str(run / "work")).Reload().Scalars("loss")
    assert [event.value for event in scalars] == [row["loss"] for row in rows]
    config = json.loads((run / "work/config.json").read_text())
    assert config["model"] == "resnet8" and len(config["data"]["mean"]) == 3


@pytest.mark.long
def test_a_mixture_of_shards_with_groups(tmp_path):
    rows = [{**row, "text": f"patient {n // 5}"} for n, row in enumerate(examples(20, (12, 12)))]
    parquet = write_shards(tmp_path / "parquet", "parquet", rows, 8)
    tar = write_shards(tmp_path / "tar", "tar", rows, 8)
    options = {"classes": ["bee", "ant", "cat"], "fields": {"text": "txt"}}
    sources = [[str(parquet), {"fields": ["text"]}], [str(tar), options]]
    data = {"sources": sources, "shares": [3, 1], "groups": "text", "holdout": 0.2}
    work = training.train({"epochs": 1, "batch_size": 8, "data": data}, tmp_path / "work")
    assert training.load(work).classes == ["wren", "ant", "moth", "bee", "cat"]
    assert metrics(work)[-1]["eval_examples"] == 10
    assert main(["train", "--eval-only", f"--workdir={work}"]) == 0
    with pytest.raises(jd.DataError, match="that the run did not hold out"):
        training.evaluate({"batch_size": 8, "data": {**data, "holdout": 0.5}}, work)


def test_a_group_in_two_sources_stays_on_one_side(tmp_path):
    rows = [{**row, "text": f"patient {n // 2}"} for n, row in enumerate(examples(20, (12, 12)))]
    folders = [write_shards(tmp_path / str(n), "parquet", rows[:: 1 - 2 * n], 8) for n in (0, 1)]
    data = {"sources": list(map(str, folders)), "groups": "text", "options": {"fields": ["text"]}}
    config = training.default_config()
    config.update({"data": data})
    train, evaluation, *_ = open_splits(config.data)
    assert len(evaluation) and not {e["text"] for e in train} & {e["text"] for e in evaluation}


def test_groups_that_a_datasets_own_splits_share_are_refused(tmp_path):
    def splits(val_group):
        for split, group in ("train", "a"), ("val", val_group):
            names = jd.FolderSource(make_tree(tmp_path / split, 4, size=(8, 8))).names
            write(
                tmp_path / split / "metadata.csv",
                "file_name,who\n" + "".join(f"{n},{group}\n" for n in names),
            )
        data = {"source": str(tmp_path), "groups": "who", "options": {"fields": ["who"]}}
        return open_splits(checked({"data": data}).data)

    assert len(splits("b").evaluation) == 4
    with pytest.raises(jd.DataError, match="such as a, are in both"):
        splits("a")


@pytest.mark.long
def test_one_seed_gives_one_run(run, tmp_path):
    again, other = (
        metrics(training.train(tiny(run / "data", seed=seed), tmp_path / str(seed)))
        for seed in (0, 1)
    )
    assert again == metrics(run / "work") and other[0]["loss"] != again[0]["loss"]


def test_a_loaded_model_predicts_on_an_unlabelled_folder(run):
    model, classes, eval_ops = training.load(run / "work")
    source = jd.FolderSource(run / "data/val", labeled=False)
    logits = model(jd.Loader(source, eval_ops, batch_size=8)[0]["image"])[:5]
    labels = np.array([classes.index(name.split("/")[0]) for name in source.names])
    last = metrics(run / "work")[-1]
    assert (logits.argmax(axis=1) == labels).mean() == pytest.approx(last["eval_accuracy"])
    loss = -jax.nn.log_softmax(logits)[np.arange(5), labels].mean()
    assert loss == pytest.approx(last["eval_loss"], rel=1e-4)
    assert training.evaluate(tiny(run / "data"), run / "work").items() <= last.items()


@pytest.mark.parametrize(
    ("field", "value"), [("seed", 1), ("learning_rate", 0.3), ("model", "resnet20")]
)
def test_another_experiment_is_refused_and_nothing_changes(run, field, value):
    before = snapshot(run)
    with pytest.raises(ValueError, match=f"different experiment.*{field} was"):
        training.train(tiny(run / "data", **{field: value}), run / "work")
    assert snapshot(run) == before


def test_another_programs_results_are_not_written_to(run, tmp_path):
    write(tmp_path / "metrics.jsonl", "theirs")
    with pytest.raises(ValueError, match="another program"):
        training.train(tiny(run / "data"), tmp_path)
    assert snapshot(tmp_path) == {"metrics.jsonl": b"theirs"}


def test_the_dataset_is_not_written_to(run):
    with pytest.raises(ValueError, match="inside"):
        training.train(tiny(run / "data"), run / "data/runs")


@pytest.mark.long
def test_more_epochs_moved_data_and_other_speed_settings_resume(run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    data = {"threads": 1, "options": {"cache": "pixels"}}
    training.train(tiny(moved / "data", epochs=3, data=data), moved / "work")
    assert (
        metrics(moved / "work")[:6] == metrics(run / "work") and len(metrics(moved / "work")) == 9
    )


@pytest.mark.parametrize("version", [1, 2])
def test_a_work_directory_of_each_version_still_loads_and_resumes(tmp_path, version):
    workdir = shutil.copytree(FIXTURES / f"run-v{version}", tmp_path / "run")
    config, (saved,) = tiny(FIXTURES / "pack-v1/images"), metrics(workdir)
    config["data"] |= {"holdout": 0.34}
    model, _, (_, normalize) = training.load(workdir)
    _, held = jd.split(jd.load(FIXTURES / "pack-v1/images"), 0.34)

    def loss_on(pixels):
        logits = model((pixels[None] / 255 - np.array(normalize.mean)) / np.array(normalize.std))
        return float(-jax.nn.log_softmax(logits)[0, held.labels[0]])

    # Version 1 scored the pixels of its own resize, which was only close to Pillow's.
    resized = np.asarray(Image.open(held.locate(0)).convert("RGB").resize((32, 19), Image.BILINEAR))
    scored = np.load(FIXTURES / "run-v1-evaluated.npy") if version == 1 else resized
    assert loss_on(scored) == pytest.approx(saved["eval_loss"], 1e-3)
    assert training.evaluate(config, workdir)["eval_loss"] == pytest.approx(loss_on(resized), 1e-3)
    training.train(config, workdir)
    assert metrics(workdir)[0] == saved and len(metrics(workdir)) == 2


def test_evaluation_uses_the_loss_that_the_run_trained_with():
    workdir, data = FIXTURES / "run-v2", {"source": str(FIXTURES / "pack-v1/images")}
    scores = training.evaluate({"loss": "sigmoid", "data": data | {"holdout": 0.34}}, workdir)
    assert scores["eval_loss"] == pytest.approx(metrics(workdir)[0]["eval_loss"], 1e-3)


@pytest.mark.parametrize("count", [5, 1001])
def test_evaluation_counts_each_example_once(count):
    images, labels = noise(count, 4, 4, 3), np.arange(count) % 7
    model = training.ResNet("resnet8", 7, rngs=nnx.Rngs(0))
    loader = jd.Loader(jd.ArraySource(images, labels), [jd.ops.Normalize(0.5, 0.2)], batch_size=64)
    results = steps.make_evaluation(model, loader, "softmax")(weights.of_model(model))
    model.eval()
    ranks = np.argsort(-model((images / 255 - 0.5) / 0.2)) == labels[:, None]
    assert results["eval_examples"] == count
    assert results["eval_accuracy"] == pytest.approx(ranks[:, 0].mean())
    assert results["eval_accuracy_top5"] == pytest.approx(ranks[:, :5].any(axis=1).mean())


class Logits(nnx.Module):
    def __call__(self, images):
        return images[:, 0, :, 0]


@pytest.mark.parametrize("bad", [[np.nan, 1], [0, np.inf], [-np.inf, -np.inf]], ids=str)
def test_logits_that_rank_no_class_are_not_scored(bad):
    source = jd.ArraySource(np.float32([[[1, 0]], [bad], [[0, 1]]]), [0, 0, 1])
    with pytest.raises(ValueError, match="NaN or infinite for 1 of 3 evaluation examples"):
        steps.make_evaluation(Logits(), jd.Loader(source, batch_size=8), "softmax")({})


def test_a_resnet_in_bfloat16_evaluates_as_in_float32():
    def loss(dtype):
        model = training.ResNet("resnet8", 7, dtype=dtype, rngs=nnx.Rngs(0))
        return steps.make_evaluation(model, loader, "softmax")(weights.of_model(model))["eval_loss"]

    source = jd.ArraySource(noise(64, 28, 28, 3), np.arange(64) % 7)
    loader = jd.Loader(source, [jd.ops.Normalize(0.5, 0.3)], batch_size=64)
    assert loss("bfloat16") == pytest.approx(loss("float32"), rel=0.02)


@pytest.mark.long
def test_several_labels_in_bfloat16_with_weights(run, tmp_path):
    names = jd.FolderSource(run / "data/train").names
    lines = [f"{name} {n % 2},{2 + n % 3}\n" for n, name in enumerate(names)]
    np.save(tmp_path / "weights.npy", np.arange(22))
    data = {"options": {"root": str(run / "data/train")}, "weights": str(tmp_path / "weights.npy")}
    config = tiny(write(tmp_path / "list.txt", "".join(lines)), data=data, epochs=6)
    config |= {"loss": "sigmoid", "dtype": "bfloat16", "optimizer": "lamb", "learning_rate": 0.03}
    rows = metrics(training.train(config, tmp_path / "work"))
    assert rows[-1]["loss"] < rows[0]["loss"] and rows[-1]["eval_examples"] == 2


@pytest.mark.long
def test_training_starts_from_a_local_safetensors_file_with_a_new_head(run, tmp_path):
    renamed = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
    rng, tensors = np.random.default_rng(0), {}
    for name, leaf in weights.of_model(abstract_resnet(name="resnet18", num_classes=9)).items():
        layer, _, kind = name.rpartition(".")
        tensors[f"{layer}.{renamed.get(kind, kind)}"] = (
            rng.random(leaf.shape[::-1], np.float32) / 99
        )
    save_file(tensors, file := tmp_path / "model.safetensors")
    config = tiny(run / "data", pretrained=str(file), learning_rate=0.0, epochs=1, batch_size=24)
    model = training.load(training.train(config, tmp_path / "work")).model
    stem = tensors["conv1.weight"].transpose(2, 3, 1, 0)
    np.testing.assert_array_equal(model.conv1.kernel[...], stem)
    assert model.fc.kernel.shape == (512, 3)
    write(tmp_path / "config.json", '{"architecture": "resnetblur18"}')
    with pytest.raises(jd.DataError, match="blurring"):  # though every name and shape fits
        training.load_pretrained(file)
