"""Fields from tables, metadata files, NumPy's files and other libraries' datasets."""

import json
import pickle

import numpy as np
import pytest
from helpers import make_tree, noise, write

import jaxdata as jd
from jaxdata import fields

POSE = {"pose": fields.Array(["yaw", "pitch"]), "age": "age", "note": "note"}
CLEAN = "file,yaw,pitch,age,note\na.jpg,1.5,-0.25,31,x y\nb.jpg,2,1e-2,7,été\n"


@pytest.fixture
def table(tmp_path):
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        write(tmp_path / name)

    def load(text, wanted, **options):
        return jd.load(
            write(tmp_path / "faces.csv", text), **{"labeled": False, **options}, fields=wanted
        )

    return load


def values(source, key):
    return [np.asarray(example[key]).tolist() for example in source]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("0.25", "0,25"),
        CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"\N{MINUS SIGN}0,25"'),
        "\ufeffFaces, second take\n\n" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("file,yaw,pitch", "File, YAW ,Pitch") + ",,,,\n",
    ],
    ids=[
        "commas",
        "tabs",
        "semicolons",
        "decimal commas",
        "quoted, with a minus sign",
        "a title and blank lines",
        "loose titles and an empty row",
    ],
)
def test_a_table_as_people_save_it(table, text):
    source = table(text, POSE)
    np.testing.assert_array_equal(
        [e["pose"] for e in source], np.float32([[1.5, -0.25], [2, 0.01]]), strict=True
    )
    assert values(source, "age") == [31, 7] and values(source, "note") == ["x y", "été"]
    assert (
        repr(source.fields) == "{'pose': Array(float32[2]), 'age': Array(int32[]), 'note': Text()}"
    )
    assert [column.lower() for column in source.columns] == ["yaw", "pitch", "age", "note"]


def test_fields_beside_a_label_and_no_fields_at_all(table):
    text = "path,score,label\na.jpg,0.5,cat\nb.jpg,0.25,dog\n"
    source = table(text, ["score"], labeled=True)
    assert source.classes == ["cat", "dog"] and values(source, "score") == [0.5, 0.25]
    plain = table(text, None, labeled=True)
    assert sorted(plain[0]) == ["image", "label"] and plain.columns == ["score"]


@pytest.mark.parametrize(
    ("cells", "kind", "options", "expected"),
    [
        (["007", "012", "9"], "x", {}, ["007", "012", "9"]),
        (["1", "", "3"], fields.Array("x", fill=-1), {}, [1, -1, 3]),
        (["1", "2", "3"], fields.Text("x"), {}, ["1", "2", "3"]),
        (["true", "False", "TRUE"], "x", {}, [True, False, True]),
        (["[1, 2]", "[3 4]", "(5, 6)"], "x", {}, [[1, 2], [3, 4], [5, 6]]),
        (["9007199254740993", "1", "2"], "x", {}, [9007199254740993, 1, 2]),
        (["1,250", "2", "3"], "x", {"decimal": ","}, [1.25, 2, 3]),
        (["1,250", "2", "3"], "x", {"decimal": "."}, [1250, 2, 3]),
    ],
    ids=[
        "leading zeros",
        "filled in",
        "numbers as text",
        "booleans",
        "lists",
        "beyond a float",
        "decimal comma",
        "thousands comma",
    ],
)
def test_cells(table, cells, kind, options, expected):
    rows = "".join(f"{name}.jpg;{cell}\n" for name, cell in zip("abc", cells, strict=True))
    assert values(table(f"file;x\n{rows}", {"x": kind}, **options), "x") == expected


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["1", "", "3"], "x", "line 3: field 'x': its value is missing.*fill="),
        (["1", "2", "3x"], "x", "line 4: field 'x': '3x' is not a number"),
        (["1,250", "2", "3"], "x", "line 2: .*decimal="),
        (["1,5", "2.5", "3"], "x", "line 3: .*another decimal mark"),
        (
            ["1", "300", "3"],
            fields.Array("x", dtype="uint8"),
            "line 3: .*300 does not fit in uint8",
        ),
        (["1", "2", "3"], "y", "'y'"),
    ],
    ids=["missing", "mistyped", "doubtful mark", "two marks", "too large", "no such column"],
)
def test_cells_that_would_be_misread_are_refused(table, cells, kind, message):
    rows = "".join(f"{name}.jpg;{cell}\n" for name, cell in zip("abc", cells, strict=True))
    with pytest.raises(jd.DataError, match=message):
        table(f"file;x\n{rows}", {"x": kind})


RECORDS = [
    {"file_name": "bee/001.jpg", "text": "a bee", "meta": {"score": 2}},
    {"file_name": "./ant/000.jpg", "text": 'an ant, "big"', "meta": {"score": 0.5}},
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.jsonl", "\n".join(map(json.dumps, RECORDS)) + "\n\n"),
        (
            "metadata.csv",
            'text,file_name,meta.score\na bee,bee/001.jpg,2\n"an ant, ""big""",ant/000.jpg,0.5',
        ),
    ],
    ids=["jsonl", "csv"],
)
def test_metadata_beside_a_folders_images(tmp_path, name, text):
    write(make_tree(tmp_path / "train", 2) / name, text)
    plain = jd.load(tmp_path)
    assert plain.columns == ["text", "meta.score"] and sorted(plain[0]) == ["image", "label"]
    source = pickle.loads(
        pickle.dumps(jd.load(tmp_path, fields={"text": "text", "score": "meta.score"}))
    )
    assert values(source, "text") == ['an ant, "big"', "a bee"]
    assert values(source, "score") == [0.5, 2]
    assert values(jd.subset(source, [1]), "text") == ["a bee"]
    write(tmp_path / "train/ant/new.jpg")
    with pytest.raises(jd.DataError, match=r"no row for 1 .* 'ant/new.jpg'"):
        jd.load(tmp_path, fields=["text"])


def test_a_hugging_face_datasets_columns():
    import datasets

    columns = {"image": [*noise(3, 4, 4, 3).tolist()], "label": [0, 1, 0], "box": [[1.5, 2]] * 3}
    dataset = datasets.Dataset.from_dict({**columns, "text": ["a", "b", "c"]}).cast_column(
        "image", datasets.Array3D((4, 4, 3), "uint8")
    )
    source = jd.ExternalSource(dataset.with_format("numpy"), fields=["box", "text"])
    assert source.columns == ["box", "text"] and values(source, "text") == ["a", "b", "c"]
    assert values(source, "box") == [[1.5, 2]] * 3
    with pytest.raises(ValueError, match="no column 'caption', only"):
        jd.ExternalSource(dataset, fields=["caption"])


def test_an_item_without_a_declared_field_is_named():
    items = [{"image": noise(2, 2), "n": 1}, {"image": noise(2, 2)}]
    with pytest.raises(jd.DataError, match="example 1: field 'n': its value is missing"):
        jd.ExternalSource(items, fields=["n"])[1]


def test_an_npz_files_other_arrays_are_columns(tmp_path):
    images, ages = noise(6, 4, 4), np.arange(6, dtype=np.int16)
    np.savez(tmp_path / "a.npz", images=images, labels=ages % 2, age=ages)
    source = jd.load(tmp_path / "a.npz", fields=["age"])
    assert source.columns == ["age"] and values(source, "age") == [0, 1, 2, 3, 4, 5]
    assert source.labels.tolist() == [0, 1] * 3


def test_an_npz_files_arrays_are_stacked_into_one_field(tmp_path):
    np.savez(tmp_path / "a.npz", images=noise(2, 4, 4), x0=[1, 2], y=[3, 4])
    source = jd.load(tmp_path / "a.npz", fields={"point": fields.Array(["x0", "y"])})
    assert [source[i]["point"].tolist() for i in range(2)] == [[1, 3], [2, 4]]
    assert source.labels is None


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a", "bb"], "no array named 'bb'"), (["a", "b"], "differ in shape")],
    ids=["mistyped", "unequal"],
)
def test_arrays_that_cannot_be_stacked_are_named(tmp_path, names, message):
    np.savez(tmp_path / "a.npz", images=noise(2, 4, 4), a=[1, 2], b=[3, 4, 5])
    with pytest.raises((ValueError, jd.DataError), match=message):
        jd.load(tmp_path / "a.npz", labeled=False, fields={"point": fields.Array(names)})


def test_an_npz_files_names_tell_its_splits(tmp_path):
    images, ages = noise(6, 4, 4), np.arange(6, dtype=np.int16)
    np.savez(
        tmp_path / "b.npz", x_train=images[:4], y_train=ages[:4], x_test=images[4:], y_test=ages[4:]
    )
    test = jd.load(tmp_path / "b.npz", split="test")
    assert test.labels.tolist() == [4, 5] and (test[1]["image"][..., 0] == images[5]).all()


@pytest.mark.parametrize(
    "wanted",
    ["age", {"mask": "age"}, {"age": fields.Array}, {"age": [1]}],
    ids=["a bare name", "a reserved key", "a class", "too few values"],
)
def test_wrong_declarations_are_refused(wanted):
    with pytest.raises((TypeError, ValueError)):
        jd.ArraySource(noise(2, 2, 2), fields=wanted)
