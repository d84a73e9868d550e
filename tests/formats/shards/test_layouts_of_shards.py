"""Which files are taken for the dataset, and that no label is lost on the way."""

import datetime
import shutil
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import by_pillow, digests, make_tree, tar_bytes, write
from shard_files import assert_same, examples, write_shards, write_tar, write_tfrecord

import jaxdata as jd

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS = examples(6)
IMAGE = ROWS[0]["image"]


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": [IMAGE] * 2, **columns}), path)
    return path


def tar(path, *names):
    return write(path, tar_bytes({n: b"1" if n.endswith("cls") else IMAGE for n in names}))


@pytest.mark.parametrize(
    "name", ["backup-2024.tar", "images_001.tar.gz", "102flowers.tgz", "embeddings_512.parquet"]
)
def test_an_archive_beside_loose_images_is_passed_over(tmp_path, name):
    make_tree(tmp_path, 3, classes=["."])
    write(tmp_path / name, "anything")
    assert len(jd.load(tmp_path)) == 3


def test_an_archive_beside_many_folders_is_passed_over(tmp_path):
    for folder in ("annotations", "logs", "models"):
        write(tmp_path / folder / "notes.txt", "notes")
    make_tree(tmp_path / "train", 3)
    make_tree(tmp_path / "val", 3)
    write_tar(tmp_path / "old.tar", ROWS)
    assert len(jd.load(tmp_path)) == 3


@pytest.mark.parametrize("banner", ["banner.png", "assets/banner.png"])
@pytest.mark.parametrize("folder", [".", "data"])
def test_a_picture_for_the_readme_is_not_the_dataset(tmp_path, banner, folder):
    write_shards(tmp_path / folder, "parquet", ROWS, 4)
    write(tmp_path / banner)
    assert_same(jd.load(tmp_path), ROWS)


def test_two_sets_that_name_no_split_are_not_joined(tmp_path):
    for name in ("gallery", "query"):
        write_shards(tmp_path, "tar", ROWS, 4, name)
    with pytest.raises(jd.DataError, match=r"both gallery.* and query.*Pass a glob"):
        jd.load(tmp_path)


def test_shards_that_name_no_split_are_training_unless_others_are(tmp_path):
    for name in ("extra", "test"):
        write_shards(tmp_path, "tar", ROWS, 4, name)
    assert "extra" in jd.load(tmp_path).locate(0)
    write_shards(tmp_path, "tar", ROWS, 4, "train")
    with pytest.raises(jd.DataError, match=r"extra.*name no split.*a glob"):
        jd.load(tmp_path)
    assert len(jd.load(tmp_path / "train*")) == len(ROWS)


@pytest.mark.parametrize("name", ["{}-0000.tar", "{}/0000.tar"], ids=["names", "folders"])
def test_a_glob_over_several_splits_gives_the_one_that_is_asked_for(tmp_path, name):
    paths = [
        tar(tmp_path / name.format(s), f"{s}.jpg", f"{s}.cls") for s in ("train", "validation")
    ]
    for opener in jd.load, jd.WebDatasetSource:
        assert opener(tmp_path / name.format("*")).names == ["train"]
        assert opener(tmp_path / name.format("*"), split="val").names == ["validation"]
    assert len(jd.load(paths)) == 2


def test_an_empty_split_folder_leaves_the_others(tmp_path):
    write_shards(tmp_path / "train", "tar", ROWS, 4)
    (tmp_path / "test").mkdir()
    assert_same(jd.load(tmp_path), ROWS)


def test_a_count_in_each_name_is_no_gap(tmp_path):
    for name in ("train00-2071", "train01-2073", "train02-2074"):
        write_tfrecord(tmp_path / f"{name}.tfrec", ROWS)
    assert len(jd.load(tmp_path)) == 18


def test_a_gap_in_the_numbers_is_refused(tmp_path):
    for number in (0, 1, 3):
        write_tar(tmp_path / f"v2-{number:05d}.tar", ROWS)
    for path in tmp_path, tmp_path / "*.tar":
        with pytest.raises(jd.DataError, match=r"number 2 is missing.*list the others"):
            jd.load(path)
    assert len(jd.load(sorted(tmp_path.iterdir()))) == 3 * len(ROWS)


def test_sparks_folders_in_a_list(tmp_path):
    folders = [parquet(tmp_path / f"{n}.parquet/part-0.parquet").parent for n in "ab"]
    assert len(jd.load(folders, labeled=False)) == 4


@pytest.mark.parametrize("inner", ["", "*.tar"], ids=["a folder", "a glob"])
def test_class_folders_in_several_tars_give_what_the_unpacked_tree_does(tmp_path, inner):
    for n in (1, 2):
        files = {
            f"{c}/a.{n}.jpg": row["image"] for c, row in zip(["cat", "dog"], ROWS[n:], strict=False)
        }
        write(tmp_path / f"tars/part{n}.tar", tar_bytes(files))
        for name, data in files.items():
            write(tmp_path / "tree" / name, data)
    first, second = jd.load(tmp_path / "tars" / inner), jd.load(tmp_path / "tree")
    assert digests(jd.Loader(first, batch_size=8)) == digests(jd.Loader(second, batch_size=8))
    assert first.digest() == second.digest() and first.classes == ["cat", "dog"]


@pytest.mark.parametrize("inner", ["", "*/*/*.parquet"], ids=["a folder", "a glob"])
def test_hives_partitions_give_the_labels(tmp_path, inner):
    table = pa.table({"image": [IMAGE] * 3, "day": [1, 1, 2], "label": ["a b/c", "dog", "dog"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["day", "label"])
    source = jd.load(tmp_path / inner)
    assert source.classes == ["a b/c", "dog"] and source.labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    "names", [["a/0.jpg", "b/1.jpg"], ["0.jpg", "1.jpg"]], ids=["folders", "WebDataset"]
)
def test_hard_links_in_a_tar_are_followed(tmp_path, names):
    first, second = (tmp_path / "tree" / name for name in names)
    second.parent.mkdir(parents=True)
    files = {".jpg": IMAGE} | ({} if "/" in names[0] else {".cls": b"3", ".txt": b"a cat"})
    for suffix, data in files.items():
        second.with_suffix(suffix).hardlink_to(write(first.with_suffix(suffix), data))
    path = shutil.make_archive(tmp_path / "all", "tar", tmp_path / "tree")
    source = jd.load(path, fields=["txt"] * (len(files) > 1))
    batch = jd.Loader(source, batch_size=8).host_batches[0]
    assert (batch["image"] == by_pillow(IMAGE)).all() and len(source) == 2
    assert source.labels.tolist() == ([3, 3] if source.fields else [0, 1])
    assert not source.fields or source.column("txt").tolist() == ["a cat"] * 2


def test_dots_in_a_tars_keys(tmp_path):
    names = [f"p{n}_jpg.rf.{n}f.{kind}" for n in (0, 1) for kind in ("jpg", "cls")]
    assert jd.load(tar(tmp_path / "a.tar", *names)).labels.tolist() == [1, 1]
    with pytest.raises(jd.DataError, match="no dots"):
        jd.load(tar(tmp_path / "b.tar", "a.1.jpg", "a.1.cls", "a.2.jpg", "a.2.cls"))


def test_a_key_that_comes_twice_is_that_examples_error(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in "0.jpg", "1.jpg", "1.jpg", "2.jpg":
            archive.add(write(tmp_path / "image", IMAGE), name)
            archive.add(write(tmp_path / "text", "a"), name.replace("jpg", "txt"))
    loader = jd.Loader(jd.load(tmp_path / "a.tar"), batch_size=8, on_error="skip")
    with pytest.warns(UserWarning, match="twice in a row"):
        assert loader[0]["mask"][:3].tolist() == [True, False, True]


def test_raw_pixels_in_a_tfrecord(tmp_path):
    pixels = by_pillow(IMAGE)
    row = {"image_raw": pixels.tobytes(), "height": 24, "width": 32, "depth": 3, "label": 1}
    write_tfrecord(tmp_path / "train.tfrecords", [row])
    np.testing.assert_array_equal(jd.load(tmp_path)[0]["image"], pixels)


def test_a_folder_says_that_a_tar_holds_class_folders(tmp_path):
    path = tar(tmp_path / "a.tar", "cat/0.jpg", "cat/0.xml", "dog/1.jpg", "dog/1.xml")
    with pytest.raises(jd.DataError, match='format="folder"'):
        jd.load(path)
    assert jd.load(path, format="folder").classes == ["cat", "dog"]


def test_webdataset_files_out_of_order_are_not_class_folders(tmp_path):
    names = [f"data/{n}.{kind}" for kind in ("jpg", "cls") for n in range(70)]
    with pytest.raises(jd.DataError, match="do not follow each other"):
        jd.load(tar(tmp_path / "a.tar", *names))


def test_a_cover_beside_the_wrapper_of_the_classes(tmp_path):
    path = tar(tmp_path / "a.tar", "cover.jpg", "data/cat/0.jpg", "data/dog/1.jpg")
    with pytest.raises(jd.DataError, match="folder='data'"):
        jd.load(path)
    assert jd.load(path, folder="data").classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("train", "val", "classes"),
    [("train2017", "val2017", ["."]), ("training_set", "validation_set", ["ant", "bee"])],
    ids=["loose images", "class folders"],
)
def test_splits_in_an_archive_are_found_as_in_a_folder(tmp_path, train, val, classes):
    make_tree(tmp_path / "set" / train, 4, classes=classes)
    make_tree(tmp_path / "set" / val, 2, classes=classes)
    path = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    for split in ("train", "val"):
        unpacked = jd.load(tmp_path / "set", split=split)
        assert jd.load(path, split=split, folder=None).digest() == unpacked.digest()
    with pytest.raises(jd.DataError, match="no val split"):
        jd.load(path, folder=train, split="val")


def test_names_in_a_zip_that_does_not_say_they_are_utf8(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for name in ("cafXX/0.jpg", "tea/1.jpg"):
            archive.writestr(name, IMAGE)
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))
    assert jd.load(path).classes == ["café", "tea"]


@pytest.mark.parametrize(
    ("labels", "numbers"),
    [([b"7", b"7"], [1, 1]), ([b"7", b"7", b"A"], [1, 1, 2])],
    ids=["only numbers", "beside a name"],
)
def test_classes_whose_names_are_numbers(tmp_path, labels, numbers):
    write_tar(tmp_path / "a.tar", [{**ROWS[0], "label": label} for label in labels])
    assert jd.load(tmp_path, classes=["0", "7", "A"]).labels.tolist() == numbers


@pytest.mark.parametrize("collect", [iter, np.array], ids=["iterator", "array"])
def test_classes_need_not_be_a_list(tmp_path, collect):
    write_shards(tmp_path, "tar", [{**ROWS[0], "label": b"ant"}], 1)
    write_shards(tmp_path, "tar", [{**ROWS[0], "label": b"bee"}], 1, "val")
    assert jd.load(tmp_path, split="val", classes=collect(["ant", "bee"])).labels.tolist() == [1]


def test_labels_that_are_bytes_are_names(tmp_path):
    path = parquet(tmp_path / "a.parquet", label=[b"dog", b"cat"])
    assert jd.load(path).classes == ["cat", "dog"]


def test_labels_that_are_dates_are_refused(tmp_path):
    with pytest.raises(jd.DataError, match=r"date.*is no class"):
        jd.load(parquet(tmp_path / "a.parquet", label=[datetime.date(2020, 1, 1)] * 2))
