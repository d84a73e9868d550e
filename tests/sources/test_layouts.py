"""Folders that are not classes, and tables that lie beside images."""

import json
import re

import pytest
from helpers import write

import jaxdata as jd


def laid_out(root, *names, **texts):
    for name in names:
        write(root / name)
    for name, text in texts.items():
        write(root / name, text)
    return root


def labels_by_name(source):
    return dict(zip(source.names, (source.classes[n] for n in source.labels), strict=True))


def advised(error):
    """The path that a message says to pass."""
    return re.search(r"(?:Pass |such as |jd\.load\(')(/[^ ']*[^ '.])", str(error))[1]


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("training_set", "test_set", "test"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("train2017", "val2017", "val"),
        ("TrainImages", "ValidationImages", "val"),
        ("train", "eval", "val"),
    ],
)
def test_splits_under_other_names(tmp_path, train, other, split):
    laid_out(tmp_path, f"{train}/cat/1.jpg", f"{train}/dog/1.jpg", f"{other}/dog/2.jpg")
    assert jd.load(tmp_path).classes == ["cat", "dog"]
    assert jd.load(tmp_path, split=split).labels.tolist() == [1]
    with pytest.raises(jd.DataError, match="holds splits"):
        jd.FolderSource(tmp_path)


@pytest.mark.parametrize(
    ("inner", "beside"),
    [
        ("Images", []),
        ("images", ["parts/parts.txt", "attributes/a.txt"]),
        ("images", ["masks/cat/1.png", "annotations/trimaps/1.png"]),
        ("Train_data", ["test1/1.jpg"]),
        ("data", ["meta/train.txt"]),
    ],
)
def test_a_folder_that_is_no_class_is_named_and_works_when_passed(tmp_path, inner, beside):
    laid_out(tmp_path, f"{inner}/cat/1.jpg", f"{inner}/dog/1.jpg", *beside)
    for opener in (jd.load, jd.FolderSource):
        with pytest.raises(jd.DataError) as caught:
            opener(tmp_path)
        assert jd.load(advised(caught.value)).classes == ["cat", "dog"]
    assert jd.load(tmp_path, labeled=False).labels is None
    everything = sorted(folder.name for folder in tmp_path.iterdir())
    assert jd.FolderSource(tmp_path, classes=everything[::-1]).classes == everything[::-1]


def test_classes_that_only_sound_like_splits_or_wrappers_stay_classes(tmp_path):
    for number, classes in enumerate([["bus", "train"], ["images", "text"], ["faces"]]):
        root = laid_out(tmp_path / str(number), *(f"{name}/1.jpg" for name in classes))
        assert jd.load(root).classes == classes


@pytest.mark.parametrize("inner", ["", "images/"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\n{0}2.jpg,dog\n{0}1.jpg,cat\n"),
        ("info.tsv", "id\tage\tclass\n2\t3\tdog\n1\t4\tcat\n"),
        ("list.txt", "2.jpg dog\n1.jpg cat\n"),
        ("metadata.jsonl", None),
    ],
)
def test_a_table_beside_the_images_gives_their_labels(tmp_path, inner, name, text):
    rows = ({"file_name": f"{inner}{n}.jpg", "label": c} for n, c in [(2, "dog"), (1, "cat")])
    text = text.format(inner) if text else "\n".join(map(json.dumps, rows))
    source = jd.load(laid_out(tmp_path, f"{inner}1.jpg", f"{inner}2.jpg", **{name: text}))
    assert [*labels_by_name(source).items()] == [(f"{inner}1.jpg", "cat"), (f"{inner}2.jpg", "dog")]
    assert source[1]["label"] == 1 and jd.load(tmp_path, labeled=False).labels is None


def test_a_table_that_leaves_doubt_is_named(tmp_path):
    table = {"t.csv": "file,breed,age\n{0}1.jpg,pug,3\n{0}2.jpg,chow,4\n"}
    flat = laid_out(tmp_path / "flat", "1.jpg", "2.jpg", **{"t.csv": table["t.csv"].format("")})
    with pytest.warns(UserWarning, match="without labels") as warned:
        assert jd.load(flat).labels is None
    one = laid_out(tmp_path / "one", "a/1.jpg", "a/2.jpg", **{"t.csv": table["t.csv"].format("a/")})
    with pytest.raises(jd.DataError, match="label_column=") as caught:
        jd.load(one)
    for message in (warned[0].message, caught.value):
        assert jd.load(advised(message), label_column="breed").labels.tolist() == [1, 0]


def test_a_table_that_disagrees_with_the_folders_is_named(tmp_path):
    text = "file,label\npart1/1.jpg,a\npart1/2.jpg,b\npart2/3.jpg,a\n"
    laid_out(tmp_path, "part1/1.jpg", "part1/2.jpg", "part2/3.jpg", **{"t.csv": text})
    with pytest.warns(UserWarning, match="other labels") as warned:
        jd.load(tmp_path)
    assert jd.load(advised(warned[0].message)).labels.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "test", ["id\n3\n", "id,width\n3,1\n", "id,width,label\n3,1,\n", "id,label\n3,-1\n"]
)
def test_a_test_list_without_labels_opens_unlabelled(tmp_path, test):
    lists = {"train.csv": "id,width,label\n1,9,0\n2,9,1\n", "test.csv": test}
    laid_out(tmp_path, "train_images/1.jpg", "train_images/2.jpg", "test_images/3.jpg", **lists)
    assert jd.load(tmp_path).labels.tolist() == [0, 1]
    source = jd.load(tmp_path, split="test")
    assert source.labels is None and source.names == ["3.jpg"]


@pytest.fixture
def reported(real_data):
    return real_data / "reported"


def test_reported_layouts_open_with_their_real_labels(reported):
    assert jd.load(reported / "split-names-as-classes", split="test").classes == ["cat", "dog"]
    assert jd.load(reported / "table-beside-one-folder").labels.tolist()[:2] == [0, 1]
    assert jd.load(reported / "tiny-imagenet-val", split="val").labels.tolist() == [1, 0, 1]
    roboflow = jd.load(reported / "roboflow-classes-csv", split="val")
    assert roboflow.classes == [*"abc"] and roboflow.labels[:2].tolist() == [[0, 0, 1], [1, 0, 0]]
    assert jd.load(reported / "multi-hot-list/list.txt").labels[0].tolist() == [1, 0, 0, 1]
    assert jd.load(reported / "python-list-cells/t.csv").labels[:2].tolist() == [[0, 1], [0, -1]]
    for name in ("unlabelled-test-csv", "unlabelled-test-subfolder"):
        assert jd.load(reported / name / "d", split="test").labels is None
        assert len(jd.load(reported / name / "d").classes) == 2


@pytest.mark.parametrize("name", ["cub", "wrapper-folder-is-only-class", "paths-only-list"])
def test_reported_wrappers_name_the_folder_to_pass(reported, name):
    with pytest.raises(jd.DataError) as caught:
        jd.load(reported / name)
    assert jd.load(advised(caught.value)).labels.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("file", "options", "classes"),
    [
        ("row-number-taken-for-label/t.csv", {"labeled": False}, None),
        ("tags-with-spaces/t.csv", {"label_separator": " "}, ["rust", "scab"]),
        ("space-separated-columns/trainval.txt", {"path_column": 0, "label_column": 1}, [*"012"]),
        ("paths-only-list/meta/train.txt", {"labels_from_folders": True}, ["pie", "soup"]),
    ],
)
def test_reported_lists_name_the_option_to_set(reported, file, options, classes):
    root = {"root": reported / "paths-only-list/images"} if "meta" in file else {}
    with pytest.raises(jd.DataError, match=f"{next(iter(options))}="):
        jd.load(reported / file, **root)
    assert jd.load(reported / file, **root, **options).classes == classes
