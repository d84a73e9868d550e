"""What holds for shards of every format."""

import json
import pickle
import shutil

import numpy as np
import pytest
from helpers import by_pillow, digests, snapshot, write
from shard_files import FIELDS, WRITERS, assert_same, examples, write_shards

import jaxdata as jd
from jaxdata import fields, ops
from jaxdata.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:a full shuffle")
every_format = pytest.mark.parametrize("kind", WRITERS)
ROWS = examples(30)


@pytest.mark.parametrize(
    ("folder", "options"),
    [
        ("webdataset", {"fields": FIELDS["tar"]}),
        ("tfrecord", {"fields": ["text"], "first_label": 1}),
        ("tfds-tfrecord", {"fields": ["text", "score"]}),
        ("tfds-array_record", {"fields": ["text", "score"]}),
        ("parquet", {"fields": ["text", "score"]}),
    ],
    ids=["WebDataset", "TFRecord", "TFDS's TFRecord", "TFDS's ArrayRecord", "Parquet"],
)
def test_real_shards_give_the_expected_examples(real_data, folder, options):
    expected = real_data / "shards/expected"
    rows = list(map(json.loads, (expected / "metadata.jsonl").read_text().splitlines()))
    rows = [{**row, "image": (expected / row["file_name"]).read_bytes()} for row in rows]
    source = jd.load(real_data / "shards" / folder, **options)
    if "tfds" in folder:  # which has an order of its own
        source = jd.subset(source, np.argsort([example["score"] for example in source]))
        assert len(jd.load(real_data / "shards" / folder, split="validation")) == 5
    assert_same(source, rows)
    has_names = "tfds" in folder or folder == "parquet"
    assert source.classes == (["wren", "ant", "moth"] if has_names else ["0", "1", "2"])


@every_format
def test_examples_and_fields(tmp_path, kind):
    source = jd.load(write_shards(tmp_path, kind, ROWS, 12), fields=FIELDS[kind])
    assert_same(source, ROWS)
    assert_same(pickle.loads(pickle.dumps(source)), ROWS)
    assert sorted(source.columns) == (["json.score", "txt"] if kind == "tar" else ["score", "text"])


@every_format
@pytest.mark.parametrize(
    ("cache", "options"),
    [
        (None, {"threads": 3}),
        (None, {"shuffle_buffer": 16}),
        (None, {"shuffle_buffer": 16, "processes": 1}),
        ("bytes", {"shuffle_buffer": 16}),
        ("pixels", {}),
    ],
    ids=["threads", "buffer", "buffer and worker", "buffer and cache", "pixels"],
)
def test_batches_hold_the_examples_that_they_name(tmp_path, kind, cache, options):
    source = jd.load(write_shards(tmp_path, kind, ROWS, 12), fields=FIELDS[kind], cache=cache)
    with jd.Loader(source, batch_size=8, shuffle=True, epochs=2, **options) as loader:
        for batch in loader:
            for row in np.flatnonzero(batch["mask"]):
                expected = ROWS[batch["index"][row]]
                np.testing.assert_array_equal(batch["image"][row], by_pillow(expected["image"]))
                assert batch["label"][row] == expected["label"]
                assert batch["score"][row] == expected["score"]
    first = loader.host_batches[0]
    assert first["text"].tolist() == [ROWS[index]["text"] for index in first["index"]]


@every_format
@pytest.mark.parametrize(
    "pattern",
    ["train-*", "train-{00000..00002}-of-00003.KIND", "train-0000[0-2]-of-*", None],
    ids=["glob", "range", "glob with a set", "list"],
)
def test_a_glob_a_range_or_a_list(tmp_path, kind, pattern):
    write_shards(tmp_path, kind, ROWS, 12)
    write(tmp_path / "train-stats.json", "{}")
    paths = (
        tmp_path / pattern.replace("KIND", kind) if pattern else sorted(tmp_path.glob(f"*{kind}"))
    )
    assert_same(jd.load(paths), ROWS)


@every_format
def test_an_empty_shard(tmp_path, kind):
    for number, rows in enumerate([[], ROWS[:5], [], ROWS[5:9], []]):
        WRITERS[kind](tmp_path / f"{number:03d}.{kind}", rows)
    assert_same(jd.load(tmp_path), ROWS[:9])


@every_format
@pytest.mark.parametrize(
    "layout", ["{}", "data", "default/{}"], ids=["folders", "names", "nested folders"]
)
def test_splits_by_name_or_by_folder(tmp_path, kind, layout):
    write_shards(tmp_path / layout.format("train"), kind, ROWS[:20], 12)
    write_shards(tmp_path / layout.format("validation"), kind, ROWS[20:], 12, "validation")
    write(tmp_path / "README.md", "About")
    assert_same(jd.load(tmp_path), ROWS[:20])
    assert_same(jd.load(tmp_path, split="val"), ROWS[20:])


def test_two_sets_of_one_split_are_not_joined(tmp_path):
    for name in ("train", "train_small"):
        write_shards(tmp_path, "tar", ROWS[:4], 2, name)
    with pytest.raises(jd.DataError, match="Pass a glob"):
        jd.load(tmp_path)
    assert len(jd.load(tmp_path / "train-*")) == 4


@every_format
def test_shards_beside_class_folders_leave_the_choice(tree, tmp_path, kind):
    shutil.copytree(tree, tmp_path, dirs_exist_ok=True)
    write_shards(tmp_path, kind, ROWS[:2], 2)
    with pytest.raises(jd.DataError, match='a glob; for the images, format="folder"'):
        jd.load(tmp_path)
    assert jd.load(tmp_path, format="folder").digest() == jd.FolderSource(tree).digest()
    assert len(jd.load(tmp_path / f"*.{kind}")) == 2
    assert len(jd.load(tmp_path, format=kind.replace("tar", "webdataset"))) == 2


@every_format
@pytest.mark.parametrize(
    "pattern",
    ["", "train-*", "train-{00000..00002}-of-00003.KIND"],
    ids=["folder", "glob", "range"],
)
def test_a_missing_shard_is_named(tmp_path, kind, pattern):
    write_shards(tmp_path, kind, ROWS, 12)
    (tmp_path / f"train-00002-of-00003.{kind}").unlink()
    with pytest.raises(jd.DataError, match=r"train-00002-of-00003.*missing"):
        jd.load(tmp_path / pattern.replace("KIND", kind))


@every_format
def test_a_cut_shard_is_named(tmp_path, kind):
    shard = write_shards(tmp_path, kind, ROWS, 12) / f"train-00001-of-00003.{kind}"
    shard.write_bytes(shard.read_bytes()[:5000])
    with pytest.raises(jd.DataError, match=r"train-00001-of-00003.*cut short"):
        jd.load(tmp_path)


@pytest.mark.parametrize("kind", ["tfrecord", "parquet"])
@pytest.mark.parametrize(("key", "value"), [("score", None), ("label", None), ("label", -1)])
def test_an_example_that_lacks_a_value_is_named_or_skipped(tmp_path, kind, key, value):
    rows = [dict(row) for row in ROWS[:8]]
    rows[5][key] = value
    rows[5] = {key: value for key, value in rows[5].items() if value is not None}
    source = jd.load(write_shards(tmp_path, kind, rows, 8), fields=["score"])
    with pytest.raises(jd.DataError, match=f"record 5.*{key}"):
        jd.Loader(source, batch_size=8)[0]
    with pytest.warns(UserWarning, match="skipped"):
        batch = jd.Loader(source, batch_size=8, on_error="skip")[0]
    assert batch["mask"].tolist() == [n != 5 for n in range(8)]


def test_a_fill_stands_in_for_a_missing_field(tmp_path):
    rows = [{**ROWS[0]}, {**ROWS[1]}]
    del rows[1]["score"]
    kinds = {"score": fields.Array("score", fill=-1)}
    source = jd.load(write_shards(tmp_path, "tfrecord", rows, 8), fields=kinds)
    assert [example["score"] for example in source] == [0, -1]


@every_format
@pytest.mark.parametrize(
    "options",
    [{"fields": ["nope"]}, {"label_column": "nope"}, {"image_column": "nope"}],
    ids=["fields", "label_column", "image_column"],
)
def test_a_column_that_is_not_there(tmp_path, kind, options):
    with pytest.raises(jd.DataError, match=r"no (column )?'nope', only .*(txt|text)"):
        jd.load(write_shards(tmp_path, kind, ROWS[:4], 4), **options)


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
def test_names_as_labels_keep_trainings_numbers(tmp_path, kind):
    rows = [
        {**row, "label": name}
        for row, name in zip(ROWS, ["moth", "ant", "bee", "moth"], strict=False)
    ]
    if kind == "tar":
        rows = [{**row, "label": row["label"].encode()} for row in rows]
    write_shards(tmp_path, kind, rows[:3], 8)
    write_shards(tmp_path, kind, rows[3:], 8, "val")
    train, val = jd.load(tmp_path), jd.load(tmp_path, split="val")
    assert train.classes == val.classes == ["ant", "bee", "moth"]
    assert (train.labels.tolist(), val.labels.tolist()) == ([2, 0, 1], [2])


@every_format
def test_the_seek_index_applies_and_changes_no_batch(tmp_path, kind, capsys):
    rows = examples(8, (320, 400))
    folder = write_shards(tmp_path, kind, rows, 4)
    loader = jd.Loader(jd.load(folder), [ops.RandomResizedCrop(32)], batch_size=8)
    before = digests(loader)
    assert main(["index", str(folder)]) == 0
    assert "7 of 8 images are indexed" in capsys.readouterr().out
    assert digests(loader) == before


@every_format
def test_the_commands(tmp_path, kind, capsys):
    folder = write_shards(tmp_path / "shards", kind, ROWS, 12)
    before, config = snapshot(folder), [f"--config.data.source={folder}", "--config.batch_size=8"]
    for command in ["info"], ["check"], ["stats"], ["bench", "--seconds=0.1", "--batch-size=8"]:
        assert main([*command, str(folder)]) == 0
    assert "30 examples, 0 bad" in capsys.readouterr().out
    assert main(["preview", *config, f"--out={tmp_path}/preview.png"]) == 0
    assert main(["pack", str(folder), f"{tmp_path}/pack", "--encoding=original"]) == 0
    assert_same(jd.load(tmp_path / "pack"), ROWS)
    assert main(["pack", str(folder), f"{folder}/pack"]) == 1
    assert snapshot(folder) == before
