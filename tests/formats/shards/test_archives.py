"""Class folders inside a tar or a zip give what they would give unpacked."""

import shutil

import pytest
from helpers import digests, drawn, encoded, make_tree, noise, write

import jaxdata as jd
from jaxdata import ops

tar_and_zip = pytest.mark.parametrize("kind", ["tar", "zip"])


def archived(folder, kind):
    return shutil.make_archive(folder, kind, folder)


def batches(source, **options):
    return digests(
        jd.Loader(source, [ops.RandomResizedCrop(8)], batch_size=8, shuffle=True, **options)
    )


@tar_and_zip
def test_class_folders(tmp_path, kind):
    root = make_tree(tmp_path / "set/wrapper", 20, classes=["ant", "ant b", "Bee", "çat"])
    for name in ["ant/deep/a.1.jpg", "ant/deep/a.2.jpg", "ant/z.JPEG", "__MACOSX/ant/._z.jpg"]:
        write(root / name)
    (root / "bat").mkdir()
    with pytest.warns(UserWarning, match="empty class"):
        source, folder = jd.load(archived(tmp_path / "set", kind)), jd.FolderSource(root)
    assert source.classes == folder.classes and source.digest() == folder.digest()
    assert batches(source) == batches(folder)
    assert batches(source, shuffle_buffer=16) == batches(folder, shuffle_buffer=16)


@tar_and_zip
def test_splits_share_their_classes(tmp_path, kind):
    make_tree(tmp_path / "set/photos/train", 6)
    make_tree(tmp_path / "set/photos/valid", 2, classes=["cat"])
    make_tree(tmp_path / "set/photos/test", 2, classes=["."])
    path = archived(tmp_path / "set", kind)
    assert len(jd.load(path)) == 6
    assert jd.load(path, split="val").labels.tolist() == [2, 2]
    assert jd.load(path, split="test").labels is None


def test_a_tar_for_each_split(tmp_path):
    for split, classes in ("train", ["ant", "bee", "cat"]), ("val", ["bee", "cat"]):
        archived(make_tree(tmp_path / split, 4, classes=classes), "tar")
        shutil.rmtree(tmp_path / split)
    assert jd.load(tmp_path, split="val").labels.tolist() == [1, 1, 2, 2]


@tar_and_zip
def test_folders_that_are_no_classes(tmp_path, kind):
    for folder in ("seg_train", "test_photos"):
        make_tree(tmp_path / "set" / folder, 3)
    with pytest.raises(jd.DataError, match=r"look like splits.*folder='seg_train'"):
        jd.load(archived(tmp_path / "set", kind))
    assert jd.load(tmp_path / f"set.{kind}", folder="seg_train").classes == ["ant", "bee", "cat"]


@tar_and_zip
def test_images_and_masks(tmp_path, kind):
    for number in range(8):
        write(tmp_path / f"set/images/{number}.jpg", encoded(drawn(8, 8, number)))
        write(tmp_path / f"set/masks/{number}.png", encoded(noise(8, 8, seed=number) % 3, "PNG"))
    source = jd.load(archived(tmp_path / "set", kind))
    assert "segmentation" in source.fields and batches(source) == batches(jd.load(tmp_path / "set"))


def test_a_damaged_member_of_a_zip_is_named(tmp_path):
    archived(make_tree(tmp_path / "set", 3), "zip")
    data = bytearray((path := tmp_path / "set.zip").read_bytes())
    data[data.index(b"bee/001.jpg") + 400] ^= 1
    path.write_bytes(data)
    with pytest.raises(jd.DataError, match=r"set\.zip/bee/001\.jpg.*damaged"):
        jd.load(path)[1]


def test_a_table_inside_gives_the_labels(tmp_path):
    make_tree(tmp_path / "set", 3, classes=["."])
    write(tmp_path / "set/labels.csv", "file,label\n002.jpg,a\n001.jpg,a\n000.jpg,b\n")
    assert jd.load(archived(tmp_path / "set", "zip")).labels.tolist() == [1, 0, 0]
