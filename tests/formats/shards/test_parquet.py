import warnings

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import by_pillow
from shard_files import CLASSES, assert_same, examples, write_shards

import jaxdata as jd
from jaxdata import fields

ROWS = examples(12)
IMAGES = [row["image"] for row in ROWS[:3]]


def table(folder, name="a.parquet", **columns):
    pq.write_table(pa.table(columns), folder / name, row_group_size=2)
    return folder / name


def test_what_datasets_wrote(tmp_path):
    features = datasets.Features(photo=datasets.Image(), kind=datasets.ClassLabel(names=CLASSES))
    columns = {"photo": [{"bytes": r["image"]} for r in ROWS], "kind": [r["label"] for r in ROWS]}
    datasets.Dataset.from_dict(columns, features).to_parquet(tmp_path / "a.parquet", batch_size=5)
    assert_same(source := jd.load(tmp_path), ROWS)
    assert source.classes == CLASSES


def test_columns_keep_their_types(tmp_path):
    path = table(
        tmp_path,
        content=IMAGES,
        id=[1, 2, 2**40],
        meta=[{"w": 0.5, "tag": "a"}] * 3,
        tokens=pa.array([[], [1], [1, 2]], pa.list_(pa.int16())),
    )
    kinds = {"id": "id", "w": "meta.w", "tag": "meta.tag", "t": fields.Array("tokens", length=2)}
    example = jd.load(path, fields=kinds)[2]
    np.testing.assert_array_equal(example["image"], by_pillow(IMAGES[2]))
    assert (example["id"], example["w"], example["tag"]) == (2**40, 0.5, "a")
    assert example["t"].dtype == np.int16 and "label" not in example


@pytest.mark.parametrize(
    ("stored", "labels"),
    [
        (["b", "a", "b"], [1, 0, 1]),
        ([[2], [0, 3], []], [[2, -1], [0, 3], [-1, -1]]),
        ([[0.0, 1.0, 1.0]] * 3, [[0, 1, 1]] * 3),
        ([True, False, True], [1, 0, 1]),
    ],
    ids=["names", "lists", "vectors", "flags"],
)
def test_labels_of_each_kind(tmp_path, stored, labels):
    assert jd.load(table(tmp_path, image=IMAGES, label=stored)).labels.tolist() == labels


def test_a_label_that_is_a_measurement_is_a_field(tmp_path):
    path = table(tmp_path, image=IMAGES, label=[0.5, 1.0, 2.5])
    with pytest.raises(jd.DataError, match="name their column in fields="):
        jd.load(path)
    assert jd.load(path, fields=["label"])[2]["label"] == 2.5


def test_a_row_with_only_a_path_is_named(tmp_path):
    images = [{"bytes": IMAGES[0], "path": "a.jpg"}, {"bytes": None, "path": "b.jpg"}]
    with pytest.raises(jd.DataError, match=r"b\.jpg.*only the path"):
        jd.load(table(tmp_path, image=images))[1]


def test_shards_with_other_classes_are_refused(tmp_path):
    for number, names in enumerate([CLASSES, CLASSES[::-1]]):
        features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
        columns = {"image": [{"bytes": IMAGES[0]}], "label": [0]}
        datasets.Dataset.from_dict(columns, features).to_parquet(tmp_path / f"{number}.parquet")
    with pytest.raises(jd.DataError, match=r"other classes.*jd.concat"):
        jd.load(tmp_path)


def test_a_full_shuffle_warns_once_and_names_the_buffer(tmp_path):
    source, _ = jd.split(jd.load(write_shards(tmp_path, "parquet", ROWS, 12)), 2)
    with pytest.warns(UserWarning, match="shuffle_buffer") as caught:
        list(jd.Loader(source, batch_size=8, shuffle=True, epochs=3))
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        list(jd.Loader(source, batch_size=8))
        list(jd.Loader(source, batch_size=8, shuffle=True, shuffle_buffer=8))
