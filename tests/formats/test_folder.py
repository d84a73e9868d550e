import os
import pickle
import shutil
import threading
import unicodedata

import numpy as np
import pytest
from helpers import by_pillow, digests, drawn, encoded, make_tree, mean_error, snapshot, write
from PIL import Image

import jaxdata as jd
from jaxdata import ops
from jaxdata.formats.folder import tree as trees


def folder(root, *names):
    for name in names:
        write(root / name)
    return root


def test_examples_come_with_their_labels_and_names(tree):
    source = jd.FolderSource(tree)
    assert source.classes == ["ant", "bee", "cat"] and len(source) == 37
    for index in (0, 20, -1):
        example, name = source[index], source.names[index]
        np.testing.assert_array_equal(example["image"], by_pillow(tree / name))
        assert name.startswith(source.classes[example["label"]])
    with pytest.raises(IndexError):
        source[37]


def test_clutter_is_neither_a_class_nor_an_example(tmp_path):
    clutter = [".ipynb_checkpoints/a.jpg", ".DS_Store", "._a.jpg", "__MACOSX/a.jpg", "Thumbs.db"]
    places = [
        f"{parent}{name}" for parent in ("", "a/", "a/b/") for name in [*clutter, "notes.txt"]
    ]
    source = jd.FolderSource(folder(tmp_path, "a/1.jpg", "n/images/2.JPEG", *places))
    assert source.classes == ["a", "n"] and source.names == ["a/1.jpg", "n/images/2.JPEG"]


def test_names_sort_by_code_point_however_accents_are_stored(tmp_path):
    names = ["Z/b.Jpg", "a b/x y.jfif", "f/1.jpg", "é/1.JPEG", "猫/é.png"]
    composed = jd.FolderSource(folder(tmp_path / "c", *reversed(names)))
    decomposed = folder(tmp_path / "d", *(unicodedata.normalize("NFD", name) for name in names))
    assert composed.names == names and jd.FolderSource(decomposed).digest() == composed.digest()


def test_heic_is_read_with_the_extra_and_refused_without(tmp_path, monkeypatch):
    import pillow_heif

    pillow_heif.from_pillow(Image.fromarray(drawn())).save(folder(tmp_path, "a/1.jpg") / "a/2.HEIC")
    assert mean_error(jd.FolderSource(tmp_path)[1]["image"], drawn()) < 8
    monkeypatch.setattr("jaxdata.formats.folder.source.reads_heic", lambda: False)
    with pytest.raises(jd.DataError, match=r"2\.HEIC: .*`heic` extra"):
        jd.FolderSource(tmp_path)


def test_links_are_followed_and_cycles_end(tmp_path):
    root = folder(tmp_path / "root", "a/1.jpg")
    (root / "b").symlink_to(folder(tmp_path / "elsewhere", "2.jpg"))
    (root / "a/3.jpg").symlink_to(tmp_path / "elsewhere/2.jpg")
    (root / "a/up").symlink_to(root)
    (root / "a/further").symlink_to(tmp_path)
    source = jd.FolderSource(root)
    assert source.names == ["a/1.jpg", "a/3.jpg", "b/2.jpg"] and source.labels.tolist() == [0, 0, 1]


def test_validation_takes_the_label_numbers_of_training(tmp_path):
    folder(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "validation/b/1.jpg")
    assert jd.load(tmp_path, split="val").labels.tolist() == [1]
    folder(tmp_path, "validation/stray/1.jpg")
    with pytest.raises(jd.DataError, match="'stray'"):
        jd.load(tmp_path, split="validation")


def test_an_empty_class_keeps_its_number(tmp_path):
    (folder(tmp_path, "a/1.jpg", "c/1.jpg") / "b").mkdir()
    with pytest.warns(UserWarning, match="empty class.*'b'"):
        assert jd.FolderSource(tmp_path).labels.tolist() == [0, 2]


def test_numbered_folders(tmp_path):
    folder(tmp_path, "0/a.jpg", "1/a.jpg", "2/a.jpg", "10/a.jpg")
    assert jd.FolderSource(tmp_path).classes == ["0", "1", "10", "2"]
    assert jd.FolderSource(tmp_path, numeric_labels=True).labels.tolist() == [0, 1, 10, 2]
    folder(tmp_path, *(f"{number}/a.jpg" for number in range(3, 10)))
    source, earlier = jd.load(tmp_path), jd.load(tmp_path, numeric_labels=False)
    assert source.labels.tolist() == [int(name.partition("/")[0]) for name in source.names]
    assert earlier.classes == sorted(source.classes)
    with pytest.raises(ValueError, match="numeric_labels=False"):
        iter(jd.Loader(source, batch_size=8)).set_state(
            iter(jd.Loader(earlier, batch_size=8)).get_state()
        )


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["train/a/1.jpg", "val/a/1.jpg"], "jd.load"),
        (["1.jpg"], "labeled=False"),
        (["notes.txt"], "no images"),
    ],
    ids=["splits", "no class folders", "no images"],
)
def test_the_wrong_root_says_what_to_pass(tmp_path, names, advice):
    with pytest.raises(jd.DataError, match=advice):
        jd.FolderSource(folder(tmp_path, *names))


def test_an_unlabelled_folder(tmp_path):
    source = jd.FolderSource(folder(tmp_path, "1.jpg", "a/2.jpg"), labeled=False)
    assert source.names == ["1.jpg", "a/2.jpg"] and list(source[0]) == ["image"]


@pytest.fixture
def large(tmp_path):
    first = write(tmp_path / "large/a/deep/0.jpg")
    for number in range(1, 1200):
        os.link(first, first.with_stem(str(number)))
    return tmp_path / "large"


def test_the_listing_is_reused_until_the_tree_changes(large, monkeypatch):
    before, names = snapshot(large), jd.FolderSource(large).names
    assert snapshot(large) == before
    with monkeypatch.context() as patch:
        patch.delattr(trees, "_walk")
        assert jd.FolderSource(large).names == names
    (large / "a/deep/5.jpg").rename(large / "a/deep/five.jpg")
    assert "a/deep/five.jpg" in jd.FolderSource(large).names
    write(large / "b/1.jpg")
    assert len(jd.FolderSource(large)) == 1201
    (large / "a/deep/6.jpg").unlink()
    assert len(jd.FolderSource(large)) == 1200


def test_racing_damaged_or_unwritable_listings_do_no_harm(large, own_cache, tmp_path):
    counts = []
    racers = [
        threading.Thread(target=lambda: counts.append(len(jd.FolderSource(large))))
        for _ in range(8)
    ]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    (listing,) = own_cache.glob("listings/*/*")
    listing.write_bytes(listing.read_bytes()[:-50])
    counts.append(len(jd.FolderSource(large)))
    counts.append(len(jd.FolderSource(large, cache_dir=write(tmp_path / "file"))))
    assert counts == [1200] * 10


@pytest.mark.parametrize("cache", ["bytes", "pixels"])
def test_a_cache_changes_no_batch_and_spares_the_disk(tmp_path, cache):
    root = make_tree(tmp_path / "data", 7)
    write(root / "ant/large.jpg", encoded(drawn(1000, 1100)))  # which is shrunk in the DCT

    def batches(source):
        return digests(jd.Loader(source, [ops.RandomResizedCrop(16)], batch_size=8, epochs=3))

    expected, cached = batches(jd.FolderSource(root)), jd.FolderSource(root, cache=cache)
    empty = len(pickle.dumps(cached))
    # A pickle leaves out what is cached, of which the smallest file has over 900 bytes.
    assert batches(cached) == expected and len(pickle.dumps(cached)) < empty + 600
    shutil.rmtree(root)
    assert batches(cached) == expected


def test_cached_tiny_images_take_the_array_path(tmp_path):
    def batches(source):
        steps = [ops.Resize((8, 8)), ops.RandomCrop(8, padding=2), ops.RandomFlip()]
        return digests(jd.Loader(source, steps, batch_size=8, epochs=2))

    cached = jd.FolderSource(make_tree(tmp_path, 16, size=(8, 8)), cache="pixels")
    expected = batches(jd.FolderSource(tmp_path))
    assert batches(cached) == expected
    cached.picture = None  # which only the path for single images calls
    assert batches(cached) == expected
    assert jd.subset(cached, [1, 2]).is_stacked(np.arange(2))


def test_a_cache_that_cannot_fit_is_refused(tree, monkeypatch):
    monkeypatch.setattr("jaxdata.system.resources.free_memory", lambda: 100_000)
    with pytest.raises(ValueError, match="jaxdata pack"):
        jd.FolderSource(tree, cache="pixels")
