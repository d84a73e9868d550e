"""Folders that are not classes, and tables that lie beside images."""

import json
import re
import shutil

import pytest
from helpers import drawn, encoded, tar_bytes, write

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
        ("data", ["data/cover.jpg"]),
        ("download/data", []),
        ("train", ["holdout/cat/1.jpg"]),
        ("train", ["unlabeled/1.jpg"]),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value) or "alone",
)
@pytest.mark.filterwarnings("ignore:.*in no class folder")
def test_a_folder_that_is_no_class_is_named_and_works_when_passed(tmp_path, inner, beside):
    laid_out(tmp_path, f"{inner}/cat/1.jpg", f"{inner}/dog/1.jpg", *beside)
    for opener in (jd.load, jd.FolderSource):
        with pytest.raises(jd.DataError) as caught:
            opener(tmp_path)
        assert jd.load(advised(caught.value)).classes == ["cat", "dog"]
    assert jd.load(tmp_path, labeled=False).labels is None
    everything = sorted(folder.name for folder in tmp_path.iterdir())
    assert jd.FolderSource(tmp_path, classes=everything[::-1]).classes == everything[::-1]


@pytest.mark.parametrize(
    "classes",
    [
        "bus train",
        "images text",
        "tester trainer",
        "bus eval train",
        "bullet_train bus test_tube",
    ],
)
def test_classes_that_only_sound_like_splits_or_wrappers_stay_classes(tmp_path, classes):
    laid_out(tmp_path, *(f"{name}/1.jpg" for name in classes.split()))
    assert jd.load(tmp_path).classes == classes.split()


def test_one_lone_folder_is_no_class_unless_that_is_asked_for(tmp_path):
    assert jd.load(laid_out(tmp_path, "faces/1.jpg")).labels is None
    assert jd.load(tmp_path, labeled=True).classes == jd.FolderSource(tmp_path).classes == ["faces"]


def test_classes_may_be_named_as_splits_are(tmp_path):
    laid_out(tmp_path, "train/1.jpg", "test/1.jpg")
    assert jd.load(tmp_path, classes=["train", "test"]).labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("tops", "message"),
    [(["color", "grey"], "each hold the same"), (["train_a", "train_b", "test_a"], "train_b")],
    ids=["variants of the same classes", "two for training"],
)
def test_folders_that_leave_doubt_are_named(tmp_path, tops, message):
    laid_out(tmp_path, *(f"{top}/{name}/1.jpg" for top in tops for name in ("cat", "dog")))
    with pytest.raises(jd.DataError, match=message):
        jd.load(tmp_path)
    assert jd.load(tmp_path / tops[0]).classes == ["cat", "dog"]


@pytest.mark.parametrize("inner", ["", "images/"], ids=["loose", "in one folder"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\n{0}2.jpg,dog\n{0}1.jpg,cat\n"),
        ("info.tsv", "id\tage\tclass\n2\t3\tdog\n1\t4\tcat\n"),
        ("list.txt", "2.jpg dog\n1.jpg cat\n"),
        ("metadata.jsonl", None),
    ],
    ids=["CSV", "TSV of ids", "list", "JSON lines"],
)
def test_a_table_beside_the_images_gives_their_labels(tmp_path, inner, name, text):
    rows = ({"file_name": f"{inner}{n}.jpg", "label": c} for n, c in [(2, "dog"), (1, "cat")])
    text = text.format(inner) if text else "\n".join(map(json.dumps, rows))
    source = jd.load(laid_out(tmp_path, f"{inner}1.jpg", f"{inner}2.jpg", **{name: text}))
    assert [*labels_by_name(source).items()] == [(f"{inner}1.jpg", "cat"), (f"{inner}2.jpg", "dog")]
    assert source[1]["label"] == 1 and jd.load(tmp_path, labeled=False).labels is None


def followed(message):
    """The source that the call in a message opens."""
    return eval(re.search(r"jd\.load\(.*?\)", str(message))[0])


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("t.csv", "file,breed,age\n1.jpg,pug,3\n2.jpg,chow,4\n", "breed"),
        ("sizes.txt", "1.jpg 1\n2.jpg 0\n", 1),
    ],
    ids=["no title of labels", "no header"],
)
def test_a_table_that_leaves_doubt_is_named(tmp_path, name, text, column):
    flat = laid_out(tmp_path / "flat", "1.jpg", "2.jpg", **{name: text})
    one = laid_out(tmp_path / "one", "a/1.jpg", "a/2.jpg", **{name: text})
    for root in (flat, one):
        with pytest.raises(jd.DataError, match=f"{name}.*label_column="):
            jd.load(root)
        assert jd.load(root, label_column=column).labels.tolist() == [1, 0]


def test_fields_do_not_hide_a_fault_in_the_labels(tmp_path):
    text = "file_name,label,age\n1.jpg,cat,1\n2.jpg,,2\n"
    with pytest.raises(jd.DataError, match="line 3"):
        jd.load(laid_out(tmp_path, "1.jpg", "2.jpg", **{"metadata.csv": text}), fields=["age"])


def test_json_lines_take_the_options_of_a_list(tmp_path):
    rows = [
        {"file_name": "1.jpg", "tags": "a;b", "n": 1},
        {"file_name": "2.jpg", "tags": "b", "n": 0},
    ]
    laid_out(tmp_path, "1.jpg", "2.jpg", **{"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    with pytest.raises(jd.DataError, match="label_separator="):
        jd.load(tmp_path)
    assert jd.load(tmp_path, label_separator=";").labels.tolist() == [[0, 1], [1, -1]]
    assert jd.load(tmp_path, label_column="n").labels.tolist() == [1, 0]


def test_a_table_that_disagrees_with_the_folders_is_named(tmp_path):
    images, text = ("1/a.jpg", "1/b.jpg", "2/c.jpg"), "file,label\n{0}a.jpg,x\n{0}b.jpg,y\n{1}c,x\n"
    with pytest.raises(jd.DataError, match="other labels") as caught:
        jd.load(laid_out(tmp_path, *images, **{"t.csv": text.format("1/", "2/")}))
    assert followed(caught.value).labels.tolist() == [0, 1, 0]
    assert jd.load(tmp_path, format="folder").labels.tolist() == [0, 0, 1]
    with pytest.raises(jd.DataError, match="pass label_column='label'"):
        jd.load(laid_out(tmp_path, **{"t.csv": text.format("", "")}))
    assert jd.load(tmp_path, label_column="label").labels.tolist() == [0, 1, 0]


@pytest.mark.parametrize("name", ["labels.csv", "train_labels.csv", "Training_set.csv"])
def test_a_table_above_the_splits_gives_the_labels(tmp_path, name):
    laid_out(tmp_path, "train/1.jpg", "train/2.jpg", "test/3.jpg", **{name: "id,label\n2,0\n1,1\n"})
    assert labels_by_name(jd.load(tmp_path)) == {"1.jpg": "1", "2.jpg": "0"}
    assert jd.load(tmp_path, split="test").labels is None


@pytest.mark.filterwarnings("error")
def test_tables_that_say_nothing_new_get_no_warning(tmp_path):
    texts = {
        "train.txt": "cat/1.jpg 7\ndog/1.jpg 3\n",
        "train_files.txt": "cat/1.jpg\ndog/1.jpg\n",
        "test/sample_submission.csv": "id,label\n1,0\n",
    }
    laid_out(tmp_path, "train/cat/1.jpg", "train/dog/1.jpg", "test/1.jpg", **texts)
    assert jd.load(tmp_path).labels.tolist() == [0, 1]
    assert jd.load(tmp_path, split="test").labels is None


def test_lists_win_over_a_splits_only_folder(tmp_path):
    text = "file,label\ntrain/images/1.jpg,y\ntrain/images/2.jpg,x\n"
    laid_out(tmp_path, "train/images/1.jpg", "train/images/2.jpg", **{"train.csv": text})
    assert jd.load(tmp_path).labels.tolist() == [1, 0]


def test_validation_takes_the_numbers_of_a_training_table(tmp_path):
    text = "file,label\na.jpg,0\nb.jpg,2\n"
    images = "train/a.jpg", "train/b.jpg", "val/1/c.jpg", "val/2/d.jpg", "test/e.jpg"
    tables = {"train/labels.csv": text, "test/_classes.csv": "filename,1,2\ne.jpg,0,1\n"}
    laid_out(tmp_path, *images, **tables)
    assert jd.load(tmp_path, split="val").labels.tolist() == [1, 2]
    assert jd.load(tmp_path, split="test").labels.tolist() == [[0, 0, 1]]


def test_numbers_that_may_be_names_without_their_zeros(tmp_path):
    tables = {"val/labels.csv": "file,label\nc.jpg,1\n"}
    laid_out(tmp_path, "train/01/a.jpg", "train/02/b.jpg", "val/c.jpg", **tables)
    with pytest.raises(jd.DataError, match="1 could be the class '02'"):
        jd.load(tmp_path, split="val")


@pytest.mark.parametrize(
    "test",
    [
        "id\n3\n",
        "id,width\n3,1\n",
        "id,width,label\n3,1,\n",
        "id,label\n3,-1\n",
        "id,camera\n3,1\n",
    ],
    ids=["only ids", "other columns", "empty labels", "labels of -1", "a column of its own"],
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


def test_reported_splits_are_not_taken_for_classes(reported):
    assert jd.load(reported / "split-names-as-classes", split="test").classes == ["cat", "dog"]


def test_reported_tables_beside_images_give_their_labels(reported):
    assert jd.load(reported / "table-beside-one-folder").labels.tolist()[:2] == [0, 1]
    assert jd.load(reported / "tiny-imagenet-val", split="val").labels.tolist() == [1, 0, 1]
    roboflow = jd.load(reported / "roboflow-classes-csv", split="val")
    assert roboflow.classes == [*"abc"] and roboflow.labels[:2].tolist() == [[0, 0, 1], [1, 0, 0]]


def test_reported_lists_with_several_labels(reported):
    assert jd.load(reported / "multi-hot-list/list.txt").labels[0].tolist() == [1, 0, 0, 1]
    assert jd.load(reported / "python-list-cells/t.csv").labels[:2].tolist() == [[0, 1], [0, -1]]


@pytest.mark.parametrize("name", ["unlabelled-test-csv", "unlabelled-test-subfolder"])
def test_reported_test_splits_open_unlabelled(reported, name):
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
    ids=["row numbers", "tags with spaces", "spaces between columns", "only paths"],
)
def test_reported_lists_name_the_option_to_set(reported, file, options, classes):
    root = {"root": reported / "paths-only-list/images"} if "meta" in file else {}
    with pytest.raises(jd.DataError, match=f"{next(iter(options))}="):
        jd.load(reported / file, **root)
    assert jd.load(reported / file, **root, **options).classes == classes


def split_at(root, split, classes, form):
    """The path of a split with an image of each class."""
    folder = laid_out(root / "files" / split, *(f"{name}/{split}.jpg" for name in classes))
    if form == "list":
        rows = (f"files/{split}/{name}/{split}.jpg,{name}\n" for name in classes)
        return write(root / f"{split}.csv", "path,label\n" + "".join(rows))
    if form == "shards":
        for number, name in enumerate(classes):
            files = {"a.jpg": encoded(drawn()), "a.cls": name.encode()}
            write(root / f"{split}-{number:04d}.tar", tar_bytes(files))
        return root / f"{split}-*.tar"
    return folder if form == "folder" else shutil.make_archive(root / split, form, folder)


@pytest.mark.parametrize("form", ["folder", "zip", "tar", "list", "shards"])
def test_a_split_that_is_opened_by_its_own_path_has_trainings_numbers(form, tmp_path):
    val = split_at(tmp_path, "val", ["ant", "cat"], form)
    assert jd.load(val).labels.tolist() == [0, 1]
    split_at(tmp_path, "train", ["ant", "bee", "cat"], form)
    assert jd.load(val).labels.tolist() == [0, 2]
    assert jd.load(val).classes == ["ant", "bee", "cat"]
    assert jd.load(val, classes=["ant", "cat"]).labels.tolist() == [0, 1]

    test = split_at(tmp_path, "test", ["ape", "bee"], form)
    with pytest.raises(jd.DataError, match=r"training split lacks, such as 'ape'.*classes="):
        jd.load(test)
    assert jd.load(test, classes=["ant", "ape", "bee", "cat"]).labels.tolist() == [1, 2]


def test_a_split_of_other_classes_than_trainings_keeps_its_own(tmp_path):
    split_at(tmp_path, "train", ["ant", "bee"], "folder")
    assert jd.load(split_at(tmp_path, "val", ["cat", "dog"], "folder")).classes == ["cat", "dog"]


def test_labels_that_are_stored_as_numbers_are_not_renamed_by_training(tmp_path):
    for split, classes in (("train", ["ant", "bee", "cat"]), ("val", ["ant", "cat"])):
        source = jd.FolderSource(split_at(tmp_path, split, classes, "folder"))
        jd.pack(source, tmp_path / "packs" / split, progress=False)
    assert set(labels_by_name(jd.load(tmp_path / "packs/val")).items()) == {
        ("ant/val.jpg", "ant"),
        ("cat/val.jpg", "cat"),
    }
