import numpy as np
import pytest
from helpers import make_tree, noise
from shard_files import examples, write_shards

import jaxdata as jd
from jaxdata import ops
from jaxdata.imaging.jpeg.jpegs import Jpegs


def arrays(labels, classes, seed=0, **options):
    return jd.ArraySource(
        noise(len(labels), 4, 4, 3, seed=seed), labels, classes=classes, **options
    )


def assert_batches_hold_its_examples(source, transforms=(), **options):
    for batch in jd.Loader(source, transforms, batch_size=8, shuffle=True, **options).host_batches:
        for row in np.flatnonzero(batch["mask"]):
            for key, value in source[batch["index"][row]].items():
                np.testing.assert_array_equal(batch[key][row], value)


def test_classes_are_merged_by_name():
    first, second = arrays([0, 1], ["cat", "ant"]), arrays([0, 1, 1], ["bee", "cat"], 1)
    both = jd.concat([first, second])
    assert both.classes == ["cat", "ant", "bee"] and both.labels.tolist() == [0, 1, 2, 0, 0]
    assert [(e["label"], e["source"]) for e in both] == [(0, 0), (1, 0), (2, 1), (0, 1), (0, 1)]
    np.testing.assert_array_equal(both[3]["image"], second[1]["image"])
    assert both.is_stacked(np.arange(5))
    assert_batches_hold_its_examples(both)


@pytest.mark.parametrize(
    ("labels", "merged"),
    [([[2, 0]], [[1, -1], [3, 1]]), ([[1, 0, 1]], [[0, 1, 0, 0], [0, 1, 0, 1]])],
    ids=["lists", "vectors"],
)
def test_labels_of_two_kinds(labels, merged):
    both = jd.concat([arrays([1], ["a", "b"]), arrays(labels, ["b", "c", "d"])])
    assert both.labels.tolist() == merged
    assert_batches_hold_its_examples(both)


@pytest.mark.parametrize("buffer", [None, 32], ids=["full shuffle", "shuffle buffer"])
@pytest.mark.filterwarnings("ignore:a full shuffle")
def test_sources_of_every_kind_with_their_fields(tmp_path, buffer):
    rows, classes = examples(20), ["moth", "wren", "bee"]
    items = [{"image": row["image"], "label": row["label"], "text": b"own"} for row in rows[:5]]
    parts = [
        jd.load(write_shards(tmp_path / "p", "parquet", rows, 16), fields=["text"]),
        jd.load(
            write_shards(tmp_path / "t", "tar", rows, 9), classes=classes, fields={"text": "txt"}
        ),
        jd.ExternalSource(items, classes=classes, color="rgb", fields=["text"]),
    ]
    for source in (
        jd.concat(parts),
        jd.mix(parts, [1, 2, 1]),
        jd.concat([jd.concat(parts[:2]), parts[2]]),
    ):
        assert source.classes == ["wren", "ant", "moth", "bee"]
        assert (source[21]["label"], source[21]["text"]) == (0, rows[1]["text"])
        assert_batches_hold_its_examples(source, shuffle_buffer=buffer)


@pytest.fixture
def folders(tmp_path):
    return [jd.FolderSource(make_tree(tmp_path / name, 3, classes=[name, "z"])) for name in "ab"]


def test_folders_keep_their_names_and_their_runs(folders):
    both = jd.concat(folders)
    assert list(both.names) == [*folders[0].names, *folders[1].names]
    assert all(isinstance(run.pictures, Jpegs) for run in both.read_run(np.arange(6)))


def test_a_pack_keeps_each_examples_source(folders, tmp_path):
    jd.pack(jd.concat(folders), tmp_path / "pack")
    assert [example["source"] for example in jd.load(tmp_path / "pack")] == [0, 0, 0, 1, 1, 1]


def test_a_bad_file_in_a_part_is_named(folders, tmp_path):
    (tmp_path / "b/z/001.jpg").write_bytes(b"")
    with pytest.raises(jd.DataError, match=r"b/z/001\.jpg"):
        jd.Loader(jd.concat(folders), [ops.Resize((8, 8))], batch_size=8)[0]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: jd.ArraySource(noise(1, 4, 4, 3)), "has no labels"),
        (lambda: arrays([0], ["a"], fields={"age": [3]}), "same fields"),
        (lambda: arrays([0], ["a"], fields={"source": [3]}), "another key"),
        (lambda: arrays([0], ["a"], color="bgr"), "one color="),
        (lambda: jd.mix([arrays([0], ["a"])], [1]), "a mixture cannot"),
    ],
    ids=["labels", "fields", "source", "colour", "mixture"],
)
def test_parts_that_do_not_fit(other, message):
    with pytest.raises(ValueError, match=message):
        jd.concat([arrays([0], ["a"]), other()])


def test_a_datasets_two_classes_of_one_name_are_not_merged():
    class Dataset(list):
        classes = ["crane", "crane", "dog"]  # noqa: RUF012

    dataset = Dataset((noise(4, 4, 3), label) for label in range(3))
    with pytest.raises(ValueError, match="several named 'crane'"):
        jd.concat([dataset, dataset])
    renamed = jd.ExternalSource(dataset, classes=["bird", "crane", "dog"])
    assert jd.concat([renamed, renamed]).labels.tolist() == [0, 1, 2] * 2


def test_numbered_classes_beside_named_ones_are_refused():
    with pytest.raises(ValueError, match=r"only number them.*classes="):
        jd.concat([arrays([0], ["a"]), arrays([0], None)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("by", ["key", "values"])
def test_a_split_keeps_each_group_on_one_side(seed, by):
    patients = np.random.default_rng(0).integers(200, size=2000)
    source = arrays((patients % 5 == 0) * 1, None, fields={"patient": [f"p{n}" for n in patients]})
    rest, held = jd.split(source, 0.2, seed=seed, groups="patient" if by == "key" else patients)
    assert not {e["patient"] for e in rest} & {e["patient"] for e in held}
    assert len(rest) + len(held) == 2000 and abs(len(held) - 400) <= 10
    assert held.labels.mean() == pytest.approx(source.labels.mean(), abs=0.03)


def test_groups_from_a_field_of_shards(tmp_path):
    rows = [{**row, "text": f"video {n // 4}"} for n, row in enumerate(examples(20))]
    source = jd.load(write_shards(tmp_path, "tfrecord", rows, 8), fields=["text"])
    _, held = jd.split(source, 0.2, groups="text")
    assert len(held) == 4 and len({example["text"] for example in held}) == 1


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("age", "no field"),
        ([1, 2], "one value"),
        ([1, 1, 1], "one group"),
        ([1, 2, None], "no group"),
    ],
    ids=["unknown key", "too few", "all alike", "a missing one"],
)
def test_wrong_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        jd.split(arrays([0, 1, 0], None), 1, groups=groups)
