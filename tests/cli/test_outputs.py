"""What commands write, and what they must never write over."""

import gzip
import os
import shutil
import stat
import threading

import numpy as np
import pytest
from helpers import FIXTURES, PROGRAMS, by_pillow, make_tree, python, snapshot, tar_bytes, write

import jaxdata as jd
from jaxdata.cli import main

CONFIG = f"--config={PROGRAMS}/own_model.py"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A run/ on the tables in data/, which was named by a relative path."""
    root = tmp_path_factory.mktemp("project")
    names = jd.FolderSource(make_tree(root / "data/images", 20, size=(8, 8))).names
    write(root / "data/train.csv", "".join(f"images/{name},{name[:3]}\n" for name in names))
    write(root / "data/test.csv", f"image\nimages/{names[0]}\n")
    write(root / "data/sample_submission.csv", "id,label\n")
    make_tree(root / "new", 3, size=(8, 8))
    (root / "link.csv").symlink_to("data/train.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        assert not main(
            ["train", CONFIG, "--config.data.source=data", "--config.steps=1", "--workdir=run"]
        )
    return root


def predict(project, out):
    return main(["predict", f"{project}/run", f"{project}/new", CONFIG, f"--out={out}"])


def preview(project, *flags):
    return main(["preview", f"{project}/new", "--rows=1", *flags])


def report(project, out):
    flags = f"--workdir={project}/run", f"--config.data.source={project}/data", f"--report={out}"
    return main(["train", "--eval-only", CONFIG, *flags])


@pytest.mark.parametrize(
    "out",
    [
        *("data/train.csv", "data/test.csv", "data/sample_submission.csv", "link.csv"),
        *("data/images/ant/000.jpg", "data/images/new.csv", "new/ant/000.jpg"),
        *("run/metrics.jsonl", "run/config.json", "run/checkpoints/1/iterator/metadata"),
    ],
)
def test_predictions_replace_none_of_a_runs_data_or_records(project, out, capsys):
    before = snapshot(project)
    assert predict(project, project / out) == 1 and snapshot(project) == before
    assert "hoose a" in capsys.readouterr().err


def test_no_command_replaces_a_runs_records(project):
    before = snapshot(project)
    assert report(project, project / "run/measured.json") == 1
    assert preview(project, f"--out={project}/run/experiment.json") == 1
    assert snapshot(project) == before


def test_the_data_of_a_project_that_has_moved_is_kept(project, tmp_path):
    original = shutil.move(project, tmp_path / "moved")
    try:
        assert predict(original, original / "data/train.csv") == 1
    finally:
        shutil.move(original, project)


def test_the_data_of_an_earlier_run_is_kept(tmp_path, capsys):
    shutil.copytree(FIXTURES / "run-v3", tmp_path / "run"), make_tree(tmp_path / "new", 1)
    images = shutil.copytree(FIXTURES / "pack-v1/images", tmp_path / "pack-v1/images")
    assert predict(tmp_path, images / "ant/0.png") == 1
    assert "lies with the data" in capsys.readouterr().err


def test_predictions_that_a_run_was_trained_on_are_its_data(tmp_path, monkeypatch):
    names = jd.FolderSource(make_tree(tmp_path / "old/new", 20, size=(8, 8))).names
    rows = '"file","class","probability"\n' + "".join(f"new/{n},{n[:3]},1\n" for n in names)
    write(tmp_path / "old/labels.csv", rows)
    monkeypatch.chdir(tmp_path / "old")
    flags = "--config.data.source=labels.csv", "--config.data.options.label_column=class"
    assert not main(["train", CONFIG, *flags, "--config.steps=1", "--workdir=run"])
    moved = (tmp_path / "old").rename(tmp_path / "moved")
    assert predict(moved, moved / "labels.csv") == 1 and (moved / "labels.csv").read_text() == rows


@pytest.mark.parametrize("folder", ["data", "run"])
def test_predictions_may_lie_beside_tables_and_records_and_be_written_again(project, folder):
    out = project / folder / "predictions.csv"
    assert predict(project, out) == predict(project, out) == 0
    assert len(out.read_text().splitlines()) == 4


def test_a_read_only_file_stays(project, tmp_path, capsys):
    (file := write(tmp_path / "a.png", "mine")).chmod(0o444)
    assert preview(project, f"--out={file}") == 1 and file.read_text() == "mine"
    assert "read-only" in capsys.readouterr().err


def test_a_link_and_permissions_stay(project, tmp_path):
    (file := write(tmp_path / "a.png", "old")).chmod(0o600)
    (link := tmp_path / "link.png").symlink_to(file)
    assert preview(project, f"--out={link}") == 0 and by_pillow(file).ndim == 3
    assert link.is_symlink() and stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_link_in_a_dataset_is_not_written_through(tmp_path):
    (make_tree(tmp_path / "new", 3) / "ant/link.jpg").symlink_to(photo := write(tmp_path / "a.jpg"))
    before = photo.read_bytes()
    assert preview(tmp_path, f"--out={tmp_path}/new/ant/link.jpg") == 1
    assert photo.read_bytes() == before


def test_a_pipe_gets_the_output(project, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    assert preview(project, f"--out={pipe}") == 0
    reader.join(60)
    assert pipe.is_fifo() and by_pillow(received[0]).ndim == 3


def test_standard_output_gets_the_table_alone(project, capfd):
    assert predict(project, "/dev/stdout") == 0
    out, err = capfd.readouterr()
    assert out.startswith('"file"') and len(out.splitlines()) == 4 and "wrote 3 rows" in err


@pytest.mark.parametrize("name", ["preview.png", "report.png"])
def test_a_file_that_the_user_did_not_name_is_replaced_only_if_it_is_ours(
    project, tmp_path, monkeypatch, name
):
    def run():
        return preview(project) if name == "preview.png" else report(project, "report.json")

    monkeypatch.chdir(tmp_path)
    write(tmp_path / name, (FIXTURES / "pack-v1/images/ant/0.png").read_bytes())
    before = snapshot(tmp_path)
    assert run() == 1 and snapshot(tmp_path) == before
    (tmp_path / name).unlink()
    assert run() == run() == 0


def test_an_address_is_not_taken_for_a_local_path(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert preview(project, "--out=s3://bucket/a.png") == 1 and not list(tmp_path.iterdir())


def test_nan_is_no_prediction(tmp_path, capsys):
    np.savez(data := write(tmp_path / "data/a.npz"), x=np.ones((20, 2, 2, 3), "f"), y=[0, 1] * 10)
    assert not main(["train", CONFIG, f"--config.data.source={data}", f"--workdir={tmp_path}/run"])
    np.save(tmp_path / "a.npy", np.float32([1, np.nan]).repeat(12).reshape(2, 2, 2, 3))
    assert main(
        ["predict", f"{tmp_path}/run", f"{tmp_path}/a.npy", CONFIG, f"--out={tmp_path}/a.csv"]
    )
    assert "NaN or infinite for" in (err := capsys.readouterr().err) and "example 1" in err


HOLD = """
import pathlib, sys, time
from jaxdata.datasets.packing import scratch
from jaxdata.system import storage
with storage.replacing(pathlib.Path(sys.argv[1])), scratch.scratch_folder(storage.cache_root()):
    print(flush=True), time.sleep(300)"""


def test_what_a_killed_command_left_goes_and_what_a_running_one_has_stays(
    project, tmp_path, own_cache
):
    def leftovers_after_commands():
        assert preview(project, f"--out={tmp_path}/a.png") == 0
        assert main(["pack", str(shard), f"{tmp_path}/pack"]) == 0
        return len([*tmp_path.glob(".*"), *own_cache.glob("unpacked-*")])

    members = {"0.jpg": (project / "new/ant/000.jpg").read_bytes(), "0.cls": b"1"}
    shard = write(tmp_path / "shards/0.tar.gz", gzip.compress(tar_bytes(members)))
    with python("-c", HOLD, tmp_path / "a.csv") as process:
        process.stdout.readline()
        assert leftovers_after_commands() == 2
    assert leftovers_after_commands() == 0
