import json
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, ROOT, by_pillow, drawn, encoded, make_tree, tar_bytes, write
from programs.jpegs import jpeg
from scenes import mask_folders

import jaxdata as jd
from jaxdata.cli import main


@pytest.fixture
def command(capsys):
    def run(*args, status=0):
        assert main(list(map(str, args))) == status
        out, err = capsys.readouterr()
        return err if status and not out else out

    return run


@pytest.fixture
def data(tmp_path):
    make_tree(tmp_path / "data/train", 10, size=(20, 30))
    make_tree(tmp_path / "data/val", 3, size=(20, 30), seed=1)
    return tmp_path / "data"


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"jaxdata {jd.__version__}\n"


def test_info(command, data):
    train = json.loads(command("info", data, "--json"))["train"]
    assert train["classes"] == {"ant": 4, "bee": 3, "cat": 3} and train["formats"] == {"JPEG": 10}
    assert train["width"]["median"] == 30 and "val: 3 examples" in command("info", data)


def test_info_shows_fields_and_columns(command, tmp_path):
    write(tmp_path / "a.jpg")
    table = write(tmp_path / "a.csv", "path,label,age,note\na.jpg,cat,3,x\n")
    out = command("info", table, "--option", "fields=['age']")
    assert "fields     'age': Array(int32[])" in out and "columns    'age', 'note'" in out


def test_index_in_parts_and_what_bench_says_of_it(command, tmp_path):
    for number in range(100):
        write(
            tmp_path / f"data/a/{number}.jpg", jpeg(200, 200) if number else encoded(drawn(), "PNG")
        )
    assert "50 of 50 images are indexed" in command("index", tmp_path / "data", "--part=1/2")
    out = command("index", tmp_path / "data")
    assert "99 of 100 images are indexed" in out and "1 take no index" in out
    report = json.loads(command("bench", tmp_path / "data", "--seconds=0", "--json"))
    assert report["indexed"] > 0.9 and min(report["microseconds"].values()) > 0


def test_check(command, data):
    shutil.copy(data / "train/ant/000.jpg", data / "val/bee/leak.jpg")
    assert "0 bad, 1 in several splits" in command("check", data)
    image = encoded(drawn(200, 200))
    write(data / "train/cat/damaged.jpg", image[:2000] + image[3000:])
    write(data / "val/cat/empty.jpg", "")
    report = json.loads(command("check", data, "--json", status=1))
    assert [item["path"].split("/")[-1] for item in report["bad"]] == ["damaged.jpg", "empty.jpg"]
    assert [item["split"] for item in report["duplicates"][0]] == ["train", "val"]


def test_stats(command, data):
    found = json.loads(command("stats", data, "--json", "--all", "--option", "color=gray"))
    pixels = np.array([by_pillow(file, "L") for file in data.glob("train/*/*")]) / 255
    assert [*found["mean"], *found["std"]] == pytest.approx([pixels.mean(), pixels.std()], abs=1e-3)


def test_pack_and_what_bench_says_of_it(command, data, tmp_path):
    assert "re-encoded" in command("pack", data, tmp_path / "pack", "--quality=80")
    assert len(jd.load(tmp_path / "pack", split="val")) == 3
    assert 'cache="pixels"' in command("bench", tmp_path / "pack", "--seconds=0")


def test_bench_has_no_advice_for_arrays(command):
    report = json.loads(command("bench", "fashion_mnist_sample", "--seconds=0", "--json"))
    assert report["images_per_second"] > 0 and not report["advice"]
    assert [stage for stage, cost in report["microseconds"].items() if not cost] == ["decode"]


def test_prepare(command, tmp_path):
    archive = write(tmp_path / "a.tgz", tar_bytes({"train/n1/a.JPEG": encoded(drawn())}, "w:gz"))
    assert "train is ready" in command("prepare", "imagenet", archive, tmp_path / "out")
    assert jd.load(tmp_path / "out").names == ["n1/a.JPEG"]


def test_preview(command, data, tmp_path):
    flags = "--config.data.source", data, "--config.batch_size=8", f"--out={tmp_path}/a.png"
    command("preview", *flags, "--eval", "--config.data.options.color=bgr")
    grid = by_pillow(tmp_path / "a.png")
    np.testing.assert_array_equal(grid[:80:4, :120:4], by_pillow(data / "val/ant/000.jpg"))
    assert grid[80:100, :120].min() < 100  # the label
    command("preview", *flags, "--step=3", f"--config={ROOT}/configs/imagenet_modern.py")
    assert by_pillow(tmp_path / "a.png").shape[1] > 3 * 160


def test_commands_take_masks(command, tmp_path):
    _, masks = mask_folders(folder := tmp_path / "data")
    command("preview", folder, "--rows=1", f"--out={tmp_path}/a.png")
    assert by_pillow(tmp_path / "a.png").shape == (252, 228, 3)
    assert "Segmentation(ignore=255)" in command("info", folder)
    assert "images/s" in command("bench", folder, "--seconds=0.1")
    command("pack", folder, tmp_path / "pack")
    write(masks / "1.png", "<html>")
    assert "masks/1.png: this is an HTML" in command("check", folder, "--json", status=1)


def test_eval_only_takes_the_saved_config(command):
    flags = f"--workdir={FIXTURES}/run-v1", f"--config.data.source={FIXTURES}/pack-v1/images"
    assert json.loads(command("train", "--eval-only", *flags))["eval_examples"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --config.epoch=1", "did you mean epochs?"),
        ("train --config.epochs=many", "must be of type int"),
        ("train --config.epochs=0", "at least 1"),
        ("train --config.model=vgg", "must be one of"),
        ("train --config.batch_size=12", "use 8 or 16"),
        ("train --config=missing.py", "no config file"),
        (f"train --config={ROOT}/configs/folder.py", "--config.data.source=DIR"),
        ("train --config.data.source=DATA/train/ant", "needs labels"),
        ("train --process-id=0", "give all of"),
        ("train --eval-only --workdir=DATA", "not the work directory"),
        ("info DATA/nothing", "no such file"),
        ("info DATA --option colour=gray", "colour"),
        ("stats DATA --split=test", "no test split"),
        ("pack DATA DATA/pack", "inside the dataset"),
        ("preview --step=9999", "--step must be"),
        ("bench DATA --size=0", "size"),
        ("prepare imagenet DATA/a.tar out", "no such file"),
    ],
)
def test_bad_input_gets_one_line(command, data, line, message):
    error = command(*line.replace("DATA", str(data)).split(), status=1)
    assert error.startswith("jaxdata: error:") and message in error and error.count("\n") == 1
