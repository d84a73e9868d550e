"""Arrays, IDX and CIFAR, and views of them."""

import gzip
import os
import pickle

import numpy as np
import pytest
from helpers import cifar_batch, idx_bytes, noise, tar_bytes, write

import jaxdata as jd

IMAGES, LABELS = noise(6, 4, 5), np.array([3, 1, 4, 1, 5, 9], np.uint8)
CIFAR = noise(6, 32, 32, 3)


def assert_holds(source, images, labels):
    np.testing.assert_array_equal(np.squeeze([example["image"] for example in source]), images)
    np.testing.assert_array_equal(source.labels, labels)


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzipped"])
@pytest.mark.parametrize(
    "name",
    ["t10k-{}-idx{}-ubyte.gz", "t10k-{}.idx{}-ubyte", "t10k-{0}-idx{1}-ubyte/{0}-ubyte"],
    ids=["published", "with a dot", "in folders"],
)
def test_idx_files_as_people_have_them(tmp_path, name, compress):
    write(tmp_path / name.format("images", 3), compress(idx_bytes(IMAGES)))
    write(tmp_path / name.format("labels", 1), compress(idx_bytes(LABELS)))
    source = jd.load(tmp_path, split="test")
    assert_holds(pickle.loads(pickle.dumps(source)), IMAGES, LABELS)
    assert IMAGES.tobytes() not in pickle.dumps(source)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "f4", "f8"])
def test_idx_types_are_parsed_and_never_cast_to_pixels(tmp_path, dtype):
    array = (IMAGES // 2).astype(dtype) - 9
    file = write(tmp_path / "x", idx_bytes(array))
    np.testing.assert_array_equal(jd.read_idx(file), array, strict=True)
    with pytest.raises(jd.DataError, match="not uint8"):
        jd.IdxSource(file)


def test_qmnist_labels(tmp_path):
    columns = np.column_stack([LABELS, np.full((6, 7), 70_000)]).astype(np.int32)
    files = write(tmp_path / "x", idx_bytes(IMAGES)), write(tmp_path / "y", idx_bytes(columns))
    assert_holds(jd.IdxSource(*files), IMAGES, LABELS)


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (idx_bytes(LABELS), idx_bytes(IMAGES), "swapped"),
        (idx_bytes(IMAGES), idx_bytes(LABELS[:5]), "6 images but 5 labels"),
        (idx_bytes(IMAGES)[:-1], idx_bytes(LABELS), "truncated"),
        (gzip.compress(idx_bytes(IMAGES), mtime=0)[:-9], idx_bytes(LABELS), "truncated"),
        (b"<html>", idx_bytes(LABELS), "HTML"),
        (b"\0\0\x08\x03" + b"\x7f" * 99, idx_bytes(LABELS), "header is wrong"),
    ],
    ids=["swapped", "a label short", "cut short", "gzip cut short", "HTML", "huge header"],
)
def test_bad_idx_files_name_the_cause(tmp_path, images, labels, cause):
    with pytest.raises(jd.DataError, match=cause):
        jd.IdxSource(write(tmp_path / "x", images), write(tmp_path / "y", labels))


def test_the_whole_of_fashion_mnist(fashion_mnist):
    train, sample = jd.load(fashion_mnist), jd.load("fashion_mnist_sample")
    assert np.bincount(train.labels).tolist() == [6000] * 10
    np.testing.assert_array_equal(
        *([source[i]["image"] for i in range(5000)] for source in (train, sample))
    )
    mean, std = jd.stats(train, sample=None)
    assert (round(*mean, 4), round(*std, 4)) == (0.2860, 0.3530)


def pickled(protocol=2, **content):
    return pickle.dumps({key.encode(): value for key, value in content.items()}, protocol)


@pytest.mark.parametrize(
    "form", ["binary", 2, 4, 5], ids=["binary", "pickle 2", "pickle 4", "pickle 5"]
)
@pytest.mark.parametrize("archived", [False, True], ids=["folder", "archive"])
def test_cifar_10_in_each_form(tmp_path, form, archived):
    def batch(rows):
        if form == "binary":
            return cifar_batch(CIFAR[rows], LABELS[rows])
        planes = CIFAR[rows].transpose(0, 3, 1, 2).reshape(-1, 3072)
        return pickled(form, data=planes, labels=LABELS[rows].tolist())

    parts = {"data_batch_1": [0, 1], "data_batch_2": [2, 3], "test_batch": [4, 5]}
    suffix = ".bin" * (form == "binary")
    files = {f"cifar-10-batches/{name}{suffix}": batch(rows) for name, rows in parts.items()}
    if archived:
        path = write(tmp_path / "cifar-10-python.tar.gz", tar_bytes(files, "w:gz"))
    else:
        path = tmp_path
        for name, data in files.items():
            write(path / name, data)
    assert_holds(jd.load(path), CIFAR[:4], LABELS[:4])
    assert_holds(jd.CifarSource(path, split="test", color="bgr"), CIFAR[4:, ..., ::-1], LABELS[4:])


def test_cifar_100_fine_and_coarse(tmp_path):
    write(tmp_path / "train.bin", cifar_batch(CIFAR, LABELS, LABELS * 11))
    write(tmp_path / "coarse_label_names.txt", "".join(f"group{n}\n" for n in range(20)))
    assert_holds(jd.CifarSource(tmp_path), CIFAR, LABELS * 11)
    assert_holds(coarse := jd.CifarSource(tmp_path, coarse=True), CIFAR, LABELS)
    assert coarse.classes[19] == "group19"


def test_asking_a_training_batch_for_the_test_split_is_refused(tmp_path):
    file = write(tmp_path / "data_batch_1.bin", cifar_batch(CIFAR, LABELS))
    with pytest.raises(jd.DataError, match="holds training images"):
        jd.CifarSource(file, split="test")


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(jd.DataError, match="refused"):
        jd.CifarSource(write(tmp_path / "data_batch_1", pickled(data=MakesAFolder())))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("images", "labels"),
    [(IMAGES > 9, None), (noise(2, 3, 8, 8), None), (IMAGES, LABELS / 2), (IMAGES, [-1] * 6)],
    ids=["booleans", "channels first", "fractions as labels", "negative labels"],
)
def test_arrays_that_would_be_misread_are_refused(images, labels):
    with pytest.raises(jd.DataError):
        jd.ArraySource(images, labels)


@pytest.mark.parametrize(
    "chosen", [[4, -1, 0], slice(1, 4), LABELS > 2], ids=["positions", "slice", "booleans"]
)
def test_a_subset_takes_what_numpy_would(chosen):
    assert_holds(jd.subset(jd.ArraySource(IMAGES, LABELS), chosen), IMAGES[chosen], LABELS[chosen])


def test_a_subset_past_the_end_is_refused():
    with pytest.raises(ValueError, match="out of range"):
        jd.subset(jd.ArraySource(IMAGES, LABELS), [6])


def test_a_split_is_stratified_disjoint_and_seeded():
    labels = np.repeat([0, 1, 2], [100, 60, 40])
    source = jd.ArraySource(np.arange(200, dtype=np.uint8).reshape(200, 1, 1), labels)

    def members(size, seed):
        parts = jd.split(source, size, seed=seed)
        return [[example["image"].item() for example in part] for part in parts]

    rest, held = members(0.05, 0)
    assert sorted(rest + held) == list(range(200))
    assert np.bincount(labels[held]).tolist() == [5, 3, 2]
    assert held == [3, 33, 86, 96, 98, 106, 113, 142, 180, 191]
    assert members(10, 0)[1] == held != members(10, 1)[1]


@pytest.mark.parametrize(
    "rows", [[[1, -1, -1], [-1, 1, -1]], [[1, 0, -1], [0, 0, 1]]], ids=["signs", "one unknown"]
)
def test_rows_of_minus_one_zero_and_one_are_not_taken_for_class_numbers(rows):
    with pytest.raises(jd.DataError, match="rows of -1, 0 and 1"):
        jd.ArraySource(noise(2, 4, 4), rows)
    with pytest.raises(jd.DataError, match="but there are 2 classes"):
        jd.ArraySource(noise(2, 4, 4), np.maximum(rows, 0), classes=["a", "b"])


def test_an_npz_split_never_takes_another_splits_labels(tmp_path):
    images, file = noise(2, 4, 4), tmp_path / "a.npz"
    np.savez(file, x_train=images, x_test=images, labels=[0, 1], fine_train=[1, 0])
    assert jd.load(file).labels.tolist() == [0, 1] and jd.load(file, split="test").labels is None
    with pytest.raises(jd.DataError, match="of another split"):
        jd.load(file, split="test", labels="fine_train")
