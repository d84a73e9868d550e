"""A run knows its images and what it held out, and loses none of its records."""

import json
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, encoded, make_tree, metrics, noise, snapshot, write
from programs.own_model import get_config

import jaxdata as jd
from jaxdata import training
from jaxdata.cli import main
from jaxdata.formats.folder import classes as class_folders
from jaxdata.training import holdout
from jaxdata.training.config import checked
from jaxdata.training.splits import open_splits


def config_for(source, steps=2, **data):
    data = {"source": str(source), "mean": (0.5,), "std": (0.25,), "holdout": 0.25, **data}
    return {**get_config(), "steps": steps, "checkpoint_every": 1, "data": data}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    training.train(config_for(make_tree(folder / "data", 40, size=(8, 8))), folder / "work")
    return folder


@pytest.fixture
def run(trained, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return tmp_path / "data", tmp_path / "work"


def test_a_run_that_lost_its_commit_files_resumes(run):
    (data, work), rows = run, metrics(run[1])
    for file in list(work.rglob("commit_success.txt")):
        file.unlink()
    training.train(config_for(data, 3), work)
    assert metrics(work)[:2] == rows and not (work / "metrics-set-aside.jsonl").exists()


def test_a_run_that_lost_its_checkpoints_keeps_its_old_metrics(run):
    (data, work), rows = run, (run[1] / "metrics.jsonl").read_text()
    shutil.rmtree(work / "checkpoints")
    training.train(config_for(data, 1), work)
    assert (work / "metrics-set-aside.jsonl").read_text() == rows


def test_other_images_under_the_same_names_are_refused_and_nothing_changes(run):
    (data, work), before = run, snapshot(run[1])
    make_tree(data, 40, size=(8, 8), seed=1)
    with pytest.raises(ValueError, match="other images under the same names"):
        training.train(config_for(data, 3), work)
    with pytest.raises(jd.DataError, match="no longer has what the run held out"):
        training.evaluate(config_for(data), work)
    assert snapshot(work) == before


def test_other_images_get_a_default_directory_of_their_own(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    other = make_tree(tmp_path / "other", 40, size=(8, 8), seed=1)
    first, second = (training.train(config_for(data, 1)) for data in (run[0], other))
    write(other / "ant/000.jpg", ""), write(other / "bee/001.jpg")
    assert first != second == training.train(config_for(other, 1, on_error="skip"))
    assert metrics(first) != metrics(second)


def test_an_earlier_run_is_refused_on_images_with_other_statistics(tmp_path):
    work = shutil.copytree(FIXTURES / "run-v3", tmp_path / "run")
    data = shutil.copytree(FIXTURES / "pack-v1/images", tmp_path / "data")
    for file in data.glob("*/*"):
        write(file, encoded(noise(19, 32, 3) // 2, "PNG"))
    with pytest.raises(ValueError, match="their mean was"):
        training.train(config_for(data, mean=None, std=None, holdout=0.34), work)


def test_after_a_file_is_added_a_run_scores_only_what_it_held_out(run, capsys):
    data, work = run
    write(data / "ant/0.jpg")
    with pytest.raises(jd.DataError, match=r"did not hold out\. Set data\.holdout=None"):
        training.evaluate(config_for(data), work)
    assert (
        training.evaluate(config_for(data, holdout=None), work).items() <= metrics(work)[-1].items()
    )


@pytest.mark.long
def test_eval_only_takes_the_recorded_holdout_by_itself(tmp_path, capsys):
    config = {
        "steps": 1,
        "batch_size": 8,
        "data": {"source": str(make_tree(tmp_path / "data", 40, size=(8, 8)))},
    }
    work = training.train(config, tmp_path / "work")
    write(tmp_path / "data/ant/0.jpg")
    assert main(["train", "--eval-only", f"--workdir={work}"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1]).items() <= metrics(work)[-1].items()


def test_held_out_files_that_are_gone_are_left_out_until_most_are(run):
    (data, work), names = run, jd.split(jd.load(run[0]), 0.25)[1].names
    (data / names[0]).unlink()
    assert training.evaluate(config_for(data, holdout=None), work)["eval_examples"] == 9
    for name in names[1:6]:
        (data / name).unlink()
    with pytest.raises(jd.DataError, match="6 of those 10 examples are gone"):
        training.evaluate(config_for(data, holdout=None), work)


def test_the_holdout_is_scored_in_a_lossy_pack_of_the_same_files(run, tmp_path):
    jd.pack(jd.load(run[0]), tmp_path / "pack", quality=50)
    assert training.evaluate(config_for(tmp_path / "pack"), run[1])["eval_examples"] == 10


def test_a_damaged_record_of_the_holdout_names_a_way_out(run):
    data, work = run
    write(work / holdout.FILE, "{")
    with pytest.raises(ValueError, match=r"set data\.holdout to a share.*holdout\.json"):
        training.evaluate(config_for(data, holdout=None), work)
    assert training.evaluate(config_for(data), work)["eval_examples"] == 10


def test_arrays_may_grow_at_their_end_and_not_shift(tmp_path):
    def held_out(images, record=None, **data):
        np.savez(tmp_path / "a.npz", images=images, labels=np.arange(len(images)) % 2)
        return open_splits(checked(config_for(tmp_path / "a.npz", **data)).data, record)

    images = noise(202, 2, 2)
    holdout.save(tmp_path, (first := held_out(images[:200])).halves)
    again = held_out(images, holdout.read(tmp_path), holdout=None)
    assert again.evaluation.indices.tolist() == first.evaluation.indices.tolist()
    with pytest.raises(jd.DataError, match="have other images"):
        held_out(np.delete(images, 180, 0), holdout.read(tmp_path), holdout=None)


def test_an_earlier_run_refuses_another_holdout(tmp_path):
    write(shutil.copytree(FIXTURES / "pack-v1/images", tmp_path / "data") / "bée/new.jpg")
    with pytest.raises(jd.DataError, match="has no record of what it held out"):
        training.evaluate(config_for(tmp_path / "data", holdout=0.5), FIXTURES / "run-v3")


def test_a_new_val_split_is_scored_unless_it_holds_training_images(run, tmp_path):
    data, work = run
    shutil.copytree(data, (both := tmp_path / "both") / "train")
    make_tree(both / "val", 6, size=(8, 8), seed=1)
    assert training.evaluate(config_for(both), work)["eval_examples"] == 6
    make_tree(both / "val", 6, size=(8, 8))
    with pytest.raises(jd.DataError, match=r"val/.*the run was trained on this image"):
        training.evaluate(config_for(both), work)


def test_a_version_3_run_on_a_mixture_goes_on_with_its_order(tmp_path):
    work = shutil.copytree(FIXTURES / "run-v3-mixture", tmp_path / "run")
    unbroken = [json.loads(line) for line in (work / "unbroken.jsonl").read_text().splitlines()]
    sources = [str(FIXTURES / f"pack-v{version}/images") for version in (1, 2)]
    data = {"sources": sources, "shares": [2, 1], "holdout": 0.34}
    training.train({**get_config(), "steps": 6, "data": data}, work)
    assert [row["loss"] for row in metrics(work)] == pytest.approx(
        [row["loss"] for row in unbroken], 1e-4
    )


@pytest.mark.long
def test_a_run_that_began_with_numbered_folders_sorted_as_text_keeps_them_so(tmp_path, monkeypatch):
    numbers = list(map(str, range(11)))
    data, work = make_tree(tmp_path / "data", 44, (8, 8), numbers), tmp_path / "work"
    with monkeypatch.context() as earlier:
        earlier.setattr(class_folders, "in_label_order", lambda folders: list(folders))
        training.train(config_for(data), work)
    training.train(config_for(data, 3), work)
    assert training.evaluate(config_for(data, 3), work)
    assert training.load(work, model_fn=get_config()["model_fn"])[1] == sorted(numbers)
    assert jd.load(data).classes == numbers
