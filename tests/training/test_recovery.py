"""Runs whose data, checkpoints or logs are not what they should be."""

import json
import os
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, digest, encoded, make_tree, metrics, snapshot, write

import jaxdata as jd
from jaxdata import training
from jaxdata.training import checkpoint_folders, checkpoints
from jaxdata.training.config import checked, read_saved
from jaxdata.training.data import Data

STATE = {"a": np.arange(50, dtype=np.float32), "b": np.int32(7)}


def tiny(source, epochs=1, **data):
    data |= {"source": str(source)}
    return {"epochs": epochs, "batch_size": 8, "log_every": 1, "data": data}


def save(workdir, step):
    checkpoints.save(workdir, {**STATE, "b": np.int32(step)}, {"version": 2, "step": step})


@pytest.mark.filterwarnings("ignore:.*checkpoint is damaged")
def test_no_flipped_bit_in_a_checkpoint_restores_wrong_values(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_OF_SILENCE", 0.05)
    for step in (1, 2):
        save(tmp_path, step)
    rng, steps = np.random.default_rng(0), set()
    for file in filter(os.path.isfile, sorted((tmp_path / "checkpoints/2").rglob("*"))):
        data = file.read_bytes()
        for place in rng.integers(len(data), size=8):
            file.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
            arrays, state = checkpoints.restore(tmp_path)
            assert digest(arrays) == digest({**STATE, "b": np.int32(state["step"])})
            steps.add(state["step"])
        file.write_bytes(data)
    assert 1 in steps


def test_checkpoints_need_no_renamed_folder_and_only_two_stay(tmp_path, monkeypatch):
    def files_only(source, target):
        assert not os.path.isdir(source)
        real(source, target)

    real = os.replace
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, files_only)
    for step in (1, 2, 10):
        save(tmp_path, step)
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["10", "2"]


def test_checkpoints_without_commit_files_restore_and_are_outdated_as_others_are(tmp_path):
    for step in (1, 2):
        save(tmp_path, step)
    for file in list(tmp_path.rglob("commit_success.txt")):
        file.unlink()
    before = snapshot(tmp_path)
    assert checkpoints.restore(tmp_path)[1]["step"] == 2 and snapshot(tmp_path) == before
    save(tmp_path, 3)
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["2", "3"]


def test_a_killed_write_is_passed_over_without_a_word_and_removed(tmp_path, recwarn):
    with pytest.raises(KeyboardInterrupt), checkpoint_folders.writing(tmp_path, 5) as folder:
        write(folder / "state/half")
        raise KeyboardInterrupt
    assert checkpoints.restore(tmp_path) is None and not recwarn
    checkpoint_folders.clear_after(tmp_path, 0)
    assert not os.listdir(tmp_path / "checkpoints")


def test_what_a_run_cannot_show_to_be_its_own_is_never_removed(tmp_path):
    save(work := tmp_path, 1)
    shutil.copytree(work / "checkpoints/1", work / "checkpoints/0")
    names = "1/notes.txt", "3/state/half", "9/state/half", "2", "7.orbax-checkpoint-tmp/a", "best/a"
    theirs = {write(work / "checkpoints" / name, name).read_bytes() for name in names}
    checkpoint_folders.clear_after(work, 1)
    for step in (2, 3, 4):
        save(work, step)
    assert theirs <= set(snapshot(work).values()) and (work / "checkpoints/0/state").exists()
    assert checkpoints.restore(work)[1]["step"] == 4 and not (work / "checkpoints/1/state").exists()


@pytest.mark.long
def test_a_run_goes_back_past_a_damaged_checkpoint_and_a_damaged_row(tmp_path):
    config = tiny(make_tree(tmp_path / "data", 27, size=(8, 8))) | {"checkpoint_every": 1}
    rows = metrics(work := training.train(config, tmp_path / "work"))
    largest = max((work / "checkpoints/3").rglob("d/*"), key=os.path.getsize)
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data)
    write(work / "metrics.jsonl", b"[1]\n{}\n\xff\n" + (work / "metrics.jsonl").read_bytes())
    with pytest.warns(UserWarning) as warned:
        training.train(config, work)
    said = " ".join(str(warning.message) for warning in warned)
    assert "using the one of step 2" in said
    assert (work / "metrics-set-aside.jsonl").read_bytes().startswith(b"[1]\n{}\n\xff\n{")
    assert metrics(work) == rows and checkpoints.restore(work)[1]["step"] == 3
    for file in work.glob("checkpoints/*/iterator/metadata"):
        write(file, "")
    with pytest.raises(jd.DataError, match="no earlier one is sound"):
        training.train(config, work)


@pytest.mark.parametrize("workdir", [None, "work"])
@pytest.mark.long
def test_a_resume_keeps_its_statistics_when_a_file_goes_bad(tmp_path, monkeypatch, workdir):
    monkeypatch.chdir(tmp_path)
    root = make_tree(tmp_path / "data", 27, size=(8, 8))
    first = training.train(tiny(root), workdir)
    write(root / "ant/003.jpg", "")
    with pytest.warns(UserWarning) as warned:
        assert training.train(tiny(root, 2, on_error="skip"), workdir) == first
    assert any("keeps its first statistics" in str(warning.message) for warning in warned)
    assert len(metrics(first)) == 6


@pytest.mark.long
def test_a_run_that_left_no_results_leaves_no_statistics(tmp_path):
    root = make_tree(tmp_path / "data", 27, size=(8, 8))
    workdir = training.train(tiny(root), tmp_path / "work")
    shutil.rmtree(workdir / "checkpoints"), (workdir / "metrics.jsonl").unlink()
    for file in root.glob("*/*"):
        write(file, encoded(np.full((8, 8, 3), 51, np.uint8), "PNG"))
    training.train(tiny(root), workdir)
    assert json.loads((workdir / "config.json").read_text())["data"]["mean"] == [0.2] * 3


def test_a_version_1_run_is_found_under_its_default_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved = shutil.copytree(FIXTURES / "run-v1", tmp_path / "runs/resnet8-5659815f")
    config = tiny(FIXTURES / "pack-v1/images", 2, holdout=0.34)
    assert training.train(config).absolute() == saved and len(metrics(saved)) == 2


def test_one_class_is_refused(tmp_path):
    (make_tree(tmp_path / "data", 9, classes=["faces"]) / "empty").mkdir()
    with pytest.raises(jd.DataError, match="one folder for each class"):
        training.train(config := tiny(tmp_path / "data"), tmp_path / "work")
    config["data"]["options"] = {"labeled": True}
    with pytest.warns(UserWarning), pytest.raises(jd.DataError, match=r"only \['faces'\]"):
        training.train(config, tmp_path / "work")


@pytest.mark.long
def test_a_run_says_what_it_evaluates_on_and_may_lie_beside_its_list(tmp_path, capsys):
    names = jd.FolderSource(make_tree(tmp_path / "images", 20, size=(8, 8))).names
    write(tmp_path / "train.csv", "".join(f"images/{name},{name[:3]}\n" for name in names))
    write(tmp_path / "test.csv", f"image\nimages/{names[0]}\n")
    training.train(tiny(tmp_path), tmp_path / "runs/a")
    said = "Evaluating on 2 examples: a holdout of the train split; its test split has no labels"
    assert said in capsys.readouterr().out
    with pytest.raises(ValueError, match="inside"):
        training.train(tiny(tmp_path), tmp_path / "images/runs")


def test_weights_for_the_whole_split_follow_their_examples_past_the_holdout(tmp_path):
    names = jd.FolderSource(root := make_tree(tmp_path / "data", 30, size=(8, 8))).names
    np.save(file := tmp_path / "weights.npy", [name.startswith("bee") * 1.0 for name in names])
    loader = Data.open(checked(tiny(root, 3, weights=str(file)))).train_loader()
    assert {int(label) for batch in loader for label in batch["label"]} == {1}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    training.train(tiny(make_tree(folder / "data", 27, size=(8, 8))), folder / "work")
    return folder


@pytest.mark.filterwarnings("error:.*missing or damaged")
def test_a_damaged_record_of_the_experiment_is_noticed_and_written_again(finished, tmp_path):
    config, work = tiny(finished / "data"), shutil.copytree(finished / "work", tmp_path / "work")
    for name, old, new in [("experiment", '"bee"', '"bed"'), ("measured", " 0.", " 1.")]:
        file = work / f"{name}.json"
        file.write_text(file.read_text().replace(old, new))
    with pytest.raises(jd.DataError, match="damaged, or was edited"):
        training.load(work)
    (work / "experiment.json").unlink()
    training.train(config, work)
    assert training.load(work).classes == ["ant", "bee", "cat"]


def test_a_damaged_config_is_named(tmp_path):
    write(tmp_path / "config.json", "{}")
    with pytest.raises(jd.DataError, match=r"config\.json: it is damaged"):
        read_saved(tmp_path)
