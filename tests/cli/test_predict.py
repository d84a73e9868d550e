"""`predict`, and the report of `--eval-only`."""

import csv
import json
import shutil

import fsspec
import jax
import numpy as np
import pytest
from helpers import PROGRAMS, by_pillow, encoded, make_tree, noise, write
from programs.own_model import Stateful

import jaxdata as jd
from jaxdata.cli import main
from jaxdata.system.spreadsheets import as_text

CONFIG = f"--config={PROGRAMS}/own_model.py"


def command(*words):
    return main(list(map(str, words)))


def rows_of(file):
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With data/, and a run/ that was trained on it."""
    root = tmp_path_factory.mktemp("predict")
    make_tree(root / "data/train", 24, size=(8, 8), classes=["ant", "=bée", "cat"])
    make_tree(root / "data/val", 13, size=(8, 8), classes=["ant", "=bée"], seed=1)
    assert not command(
        "train", CONFIG, f"--config.data.source={root}/data", f"--workdir={root}/run"
    )
    return root


@pytest.fixture(scope="module")
def by_hand(folder):
    """The validation split, and the model's probabilities for it."""
    model, _, eval_ops = jd.training.load(folder / "run", model_fn=Stateful)
    source = jd.load(folder / "data", split="val")
    images = jd.Loader(source, eval_ops, batch_size=16)[0]["image"]
    return source, np.asarray(jax.nn.softmax(model(images)))[:13]


def predicted(folder, source, out, *flags):
    assert not command("predict", folder / "run", source, CONFIG, f"--out={out}", *flags)
    return rows_of(out)


def test_each_file_gets_its_likeliest_classes(folder, by_hand, tmp_path):
    source, shares = by_hand
    rows = predicted(folder, folder / "data", tmp_path / "a.csv", "--split=val", "--top-k=2")
    assert list(rows[0]) == ["file", "class", "probability", "class_2", "probability_2"]
    assert [row["file"] for row in rows] == [name.replace("=", "'=") for name in source.names]
    for row, own in zip(rows, shares, strict=True):
        first, second, _ = np.argsort(-own)
        assert [row["class"], row["class_2"]] == np.take(
            ["'=bée", "ant", "cat"], [first, second]
        ).tolist()
        assert float(row["probability_2"]) == pytest.approx(own[second], abs=1e-5)


def test_loose_files_and_other_folders_are_all_predicted(folder, tmp_path):
    write(tmp_path / "new/loose.jpg"), write(tmp_path / "new/2024/may/deep.jpg")
    rows = predicted(folder, tmp_path / "new", tmp_path / "a.csv")
    assert [row["file"] for row in rows] == ["loose.jpg", "2024/may/deep.jpg"]


def test_a_folder_named_test_hides_no_images_beside_it(folder, tmp_path):
    write(tmp_path / "new/a.jpg"), write(tmp_path / "new/test/a.jpg")
    rows = predicted(folder, tmp_path / "new", tmp_path / "a.csv")
    assert [row["file"] for row in rows] == ["a.jpg", "test/a.jpg"]


def test_one_image_gets_the_row_that_it_has_in_its_folder(folder, tmp_path):
    first, *_ = predicted(folder, folder / "data/val/ant", tmp_path / "a.csv")
    assert predicted(folder, folder / "data/val/ant" / first["file"], tmp_path / "b.csv") == [first]


def test_one_image_may_be_in_a_store(folder, tmp_path):
    fsspec.filesystem("memory").pipe("memory://predict/a.png", encoded(noise(8, 8, 3), "PNG"))
    (row,) = predicted(folder, "memory://predict/a.png", tmp_path / "a.csv")
    assert row["file"] == "a.png"


def test_one_bad_image_is_named(folder, tmp_path, capsys):
    flags = CONFIG, f"--out={tmp_path}/a.csv", "--option=labeled=False"
    assert command("predict", folder / "run", write(tmp_path / "a.jpg", "<html>"), *flags) == 1
    assert f"{tmp_path}/a.jpg: " in capsys.readouterr().err


def test_floats_are_refused_by_a_run_on_bytes(folder, tmp_path, capsys):
    np.save(tmp_path / "a.npy", noise(4, 8, 8, 3).astype(np.float32))
    flags = CONFIG, f"--out={tmp_path}/a.csv", "--option=color=native"
    assert command("predict", folder / "run", tmp_path / "a.npy", *flags) == 1
    assert "its pixels are float32, and the run's were uint8" in capsys.readouterr().err


def test_a_run_on_floats_predicts_on_floats(tmp_path):
    file = tmp_path / "data/a.npz"
    file.parent.mkdir()
    np.savez(file, images=noise(20, 8, 8, 3) / np.float32(9), labels=[0, 1] * 10)
    assert not command("train", CONFIG, f"--config.data.source={file}", f"--workdir={tmp_path}/run")
    assert len(predicted(tmp_path, file, tmp_path / "a.csv")) == 20


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """With data/ in grey of 16 bits, and a ResNet's run/ on it."""
    root = tmp_path_factory.mktemp("deep")
    for number, pixels in enumerate(noise(20, 8, 8).astype(np.uint16) * 16):
        write(root / f"data/{number % 2}/{number}.png", encoded(pixels, "PNG"))
    data = {"source": str(root / "data"), "options": {"color": "native"}}
    jd.training.train({"steps": 1, "batch_size": 8, "data": data}, root / "run")
    return root


@pytest.mark.long
def test_a_run_on_16_bits_predicts_on_them(deep, tmp_path):
    assert not command("predict", deep / "run", deep / "data", f"--out={tmp_path}/a.csv")
    assert len(rows_of(tmp_path / "a.csv")) == 20


def test_a_run_on_16_bits_refuses_bytes(deep, tmp_path, capsys):
    file = write(tmp_path / "a.png", encoded(noise(8, 8), "PNG"))
    assert command("predict", deep / "run", file, f"--out={tmp_path}/a.csv") == 1
    assert "its pixels are uint8, and the run's were uint16" in capsys.readouterr().err


def test_a_run_on_16_bits_names_one_bad_image(deep, tmp_path, capsys):
    file = write(tmp_path / "a.png", "")
    assert command("predict", deep / "run", file, f"--out={tmp_path}/a.csv") == 1
    assert "a.png: the file is empty" in capsys.readouterr().err


def test_a_run_on_16_bits_does_not_resume_on_bytes(deep, tmp_path):
    shutil.copytree(deep, tmp_path, dirs_exist_ok=True)
    for file in tmp_path.glob("data/*/*"):
        write(file, encoded(noise(8, 8), "PNG"))
    data = {"source": str(tmp_path / "data"), "options": {"color": "native"}}
    with pytest.raises(jd.DataError, match="its pixels are uint8, and the run's were uint16"):
        jd.training.train({"steps": 2, "batch_size": 8, "data": data}, tmp_path / "run")


def test_a_loaded_models_color_keeps_all_16_bits(deep):
    color = jd.training.load(deep / "run").model.color
    assert jd.load(deep / "data", color=color)[0]["image"].dtype == np.uint16


def test_a_loaded_runs_ops_refuse_other_pixels_than_it_was_trained_on(deep):
    eval_ops = jd.training.load(deep / "run").eval_ops
    assert jd.Loader(jd.load(deep / "data", color="native"), eval_ops, batch_size=8)[0][
        "mask"
    ].all()
    with pytest.raises(jd.DataError, match="its pixels are uint8, and the run's were uint16"):
        jd.Loader(jd.load(deep / "data", color="gray"), eval_ops, batch_size=8)[0]


def test_a_run_without_its_measurements_is_refused(deep, tmp_path):
    (shutil.copytree(deep / "run", tmp_path / "run") / "measured.json").write_text("{")
    with pytest.raises(jd.DataError, match=r"measured\.json: it is missing or damaged"):
        jd.training.load(tmp_path / "run")


def test_a_run_on_four_channels_predicts_on_them(tmp_path):
    (file := tmp_path / "data/a.npz").parent.mkdir()
    np.savez(file, images=noise(20, 8, 8, 4), labels=[0, 1] * 10)
    flags = f"--config.data.source={file}", "--config.model_options.channels=4"
    assert not command("train", CONFIG, *flags, f"--workdir={tmp_path}/run")
    assert len(predicted(tmp_path, file, tmp_path / "a.csv")) == 20


def test_a_resnet_refuses_four_channels(tmp_path):
    (file := tmp_path / "data/a.npz").parent.mkdir()
    np.savez(file, images=noise(20, 8, 8, 4), labels=[0, 1] * 10)
    with pytest.raises(ValueError, match="use a model_fn"):
        jd.training.train({"batch_size": 8, "data": {"source": str(file)}}, tmp_path / "run")


def test_a_run_on_bgr_refuses_native_colours(folder, tmp_path, capsys):
    flags = CONFIG, f"--config.data.source={folder}/data", f"--workdir={tmp_path}/run"
    assert not command("train", *flags, "--config.data.options.color=bgr")
    assert command("train", "--eval-only", *flags, "--config.data.options.color=native") == 1
    assert "its colours are rgb, and the run's bgr" in capsys.readouterr().err


def test_a_pack_gives_the_rows_of_its_folder(folder, by_hand, tmp_path):
    jd.pack(by_hand[0], tmp_path / "pack", encoding="original")
    rows = predicted(folder, folder / "data/val", tmp_path / "a.csv")
    assert predicted(folder, tmp_path / "pack", tmp_path / "b.csv") == rows


def test_a_bad_file_leaves_no_half_table_and_when_skipped_has_no_class(folder, tmp_path, capsys):
    write(shutil.copytree(folder / "data/val/ant", tmp_path / "new") / "002.jpg", "<html>")
    assert command("predict", folder / "run", tmp_path / "new", CONFIG, f"--out={tmp_path}/a.csv")
    assert capsys.readouterr().err.rstrip().endswith("not an image")
    assert not (tmp_path / "a.csv").exists()
    rows = predicted(folder, tmp_path / "new", tmp_path / "a.csv", "--on-error=skip")
    assert len(rows) == 7 and rows[1] == {"file": "002.jpg", "class": "", "probability": ""}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data CONFIG --out=a.csv", "choose one with --split"),
        ("data/val CONFIG --out=data/val/a.csv", "inside the dataset"),
        ("data/val CONFIG --out=a.csv --top-k=4", "the model has 3 classes"),
        ("data/val --out=a.csv", "the run's --config"),
        (
            "data/val CONFIG --out=a.csv --option=color=bgr",
            "its colours are bgr, and the run's rgb",
        ),
        ("data/val CONFIG --out=.", "--out must name a file"),
    ],
    ids=[
        "several splits",
        "into the data",
        "too many classes",
        "without its function",
        "other colours",
        "into a folder",
    ],
)
def test_a_mistake_gets_one_line(folder, monkeypatch, capsys, line, message):
    monkeypatch.chdir(folder)
    assert command("predict", "run", *line.replace("CONFIG", CONFIG).split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["=1+1", "+a", "-a", "@a", " =a", "\ta", "'a", "007", "1e5", "1-2", "3.10", "TRUE"]
)
def test_what_a_spreadsheet_would_change_gets_an_apostrophe(text):
    assert as_text(text) == "'" + text


@pytest.mark.parametrize("text", ["cat", "7", "007.jpg", "n01440764", "a=b", "e"])
def test_other_names_stay_as_they_are(text):
    assert as_text(text) == text


def test_a_report_counts_each_class(folder, by_hand, tmp_path):
    flags = f"--config.data.source={folder}/data", f"--report={tmp_path}/report.json"
    assert not command("train", "--eval-only", CONFIG, f"--workdir={folder}/run", *flags)
    report, confusion = json.loads((tmp_path / "report.json").read_text()), np.zeros((3, 3), int)
    np.add.at(confusion, (by_hand[0].labels, by_hand[1].argmax(axis=1)), 1)
    assert report["confusion"] == confusion.tolist()
    assert report["eval_accuracy"] == pytest.approx(confusion.trace() / 13)
    assert report["classes"][1] == {
        "class": "ant",
        "examples": 7,
        "precision": confusion[1, 1] / confusion[:, 1].sum(),
        "recall": confusion[1, 1] / 7,
    }
    assert report["classes"][2]["recall"] is None
    corners = by_pillow(tmp_path / "report.png", "L")[152::36, 152::36]
    np.testing.assert_array_equal(corners < 255, confusion > 0)


@pytest.mark.long
def test_predictions_on_cifars_test_folder_score_what_eval_only_reports(
    cifar_sample, tmp_path, capsys
):
    run = tmp_path / "run"
    jd.training.train({"steps": 30, "batch_size": 32, "data": {"source": str(cifar_sample)}}, run)
    assert not command("predict", run, cifar_sample / "test", f"--out={tmp_path}/a.csv")
    assert not command("train", "--eval-only", f"--workdir={run}")
    scores, rows = json.loads(capsys.readouterr().out.splitlines()[-1]), rows_of(tmp_path / "a.csv")
    right = sum(row["file"].split("/")[0] == row["class"] for row in rows)
    assert len(rows) == 500 and right / 500 == scores["eval_accuracy"] > 0.15
