"""A class has one number, whatever format, split or `classes=` it comes by."""

import json
import shutil

import datasets
import numpy as np
import pytest
from formats_written import WITH_ANY_LABELS
from helpers import cifar_batch, drawn, encoded, noise, tar_bytes, write

import jaxdata as jd

pytestmark = pytest.mark.filterwarnings("ignore:the pack leaves out")

IMAGE = encoded(drawn(8, 8), "PNG")
PETS = ["cat", "dog", "dog", "cat"]


def rows(labels):
    return [{"image": IMAGE, "label": label, "text": "", "score": 0.5} for label in labels]


def written(format, folder, labels):
    return folder / WITH_ANY_LABELS[format](folder, rows(labels))


def names_of(source):
    """Each example's class, as reading it tells. `labels` must agree."""
    labels = [int(source[index]["label"]) for index in range(len(source))]
    assert labels == source.all_labels().tolist()
    return [source.classes[label] for label in labels]


def hugging_face(classes=("cat", "dog")):
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=list(classes))}
    columns = {"image": [{"bytes": IMAGE}] * 4, "label": list(map(classes.index, PETS))}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.fixture(params=["pack", "parquet", "cifar", "hugging face"])
def open_stored(request, tmp_path):
    """It opens `PETS` from a format that stores numbers, and names for them."""
    if request.param == "hugging face":
        return lambda **options: jd.ExternalSource(hugging_face(), **options)
    if request.param == "pack":
        path = written("pack", tmp_path / "pack", PETS)
    elif request.param == "parquet":
        hugging_face().to_parquet(path := tmp_path / "all.parquet")
    else:
        write(tmp_path / "batches.meta.txt", "cat\ndog\n")
        path = write(tmp_path / "data_batch_1.bin", cifar_batch(noise(4, 32, 32, 3), [0, 1, 1, 0]))
    return lambda **options: jd.load(path, **options)


def test_stored_names_in_another_order_renumber_and_new_names_rename(open_stored):
    for classes in ["dog", "cat"], ["ant", "cat", "dog"]:
        source = open_stored(classes=classes)
        assert names_of(source) == PETS and source.classes == classes
    assert names_of(open_stored(classes=["cat", "wolf"])) == ["cat", "wolf", "wolf", "cat"]
    with pytest.raises(jd.DataError, match="'cat' is not among those given"):
        open_stored(classes=["dog", "wolf"])
    with pytest.raises(jd.DataError, match="one name for each"):
        open_stored(classes=["Ant", "Cat", "Dog"])


def test_a_named_dataset_is_only_renamed():
    classes = jd.load("fashion_mnist_sample").classes
    with pytest.raises(ValueError, match="can only rename"):
        jd.load("fashion_mnist_sample", classes=sorted(classes))


def test_classes_do_not_hide_shards_that_number_them_differently(tmp_path):
    hugging_face().to_parquet(tmp_path / "0.parquet")
    hugging_face(("dog", "cat")).to_parquet(tmp_path / "1.parquet")
    with pytest.raises(jd.DataError, match="other classes than"):
        jd.load(tmp_path, classes=["cat", "dog"])


def test_a_validation_pack_has_the_training_packs_numbers(tmp_path):
    for split, labels in ("train", ["ant", "cat", "dog"]), ("val", PETS):
        source = jd.ArraySource(noise(len(labels), 4, 4, 3), labels)
        jd.pack(source, tmp_path / split, progress=False)
    for val in jd.load(tmp_path, split="val"), jd.load(tmp_path / "val"):
        assert val.labels.tolist() == [1, 2, 2, 1] and names_of(val) == PETS


def test_an_npz_files_splits_share_their_numbers(tmp_path):
    images = {"x_train": noise(3, 4, 4, 3), "x_test": noise(4, 4, 4, 3)}
    np.savez(tmp_path / "all.npz", **images, y_train=["ant", "cat", "dog"], y_test=PETS)
    assert jd.load(tmp_path / "all.npz", split="test").labels.tolist() == [1, 2, 2, 1]


def test_vectors_in_a_validation_list_stay_vectors(tmp_path):
    write(tmp_path / "a.png", IMAGE)
    for split in "train", "val":
        lines = (f'a.png,"{json.dumps(row)}"\n' for row in np.eye(4, dtype=int).tolist())
        write(tmp_path / f"{split}.csv", "file,label\n" + "".join(lines))
    np.testing.assert_array_equal(jd.load(tmp_path, split="val").labels, np.eye(4, dtype="f4"))


@pytest.mark.parametrize("format", WITH_ANY_LABELS)
def test_strings_of_digits_have_their_own_numbers(format, tmp_path):
    source = jd.load(written(format, tmp_path / "data", list(map(str, range(12)))))
    assert source.labels.tolist() == list(range(12))


def test_another_librarys_names_are_numbered_by_classes():
    items = [(IMAGE, name) for name in PETS]
    with pytest.raises(ValueError, match="pass classes="):
        jd.ExternalSource(items)[0]
    assert names_of(jd.ExternalSource(items, classes=["dog", "cat"])) == PETS


def test_arrays_in_a_tars_folders_have_their_classes_and_splits(tmp_path):
    array = write(tmp_path / "a.npy", b"")
    np.save(array, np.ones(3, "f4"))
    names = [f"{split}/{name}/0.npy" for split in ("train", "val") for name in ("cat", "dog")]
    tar = write(tmp_path / "all.tar", tar_bytes(dict.fromkeys(names, array.read_bytes())))
    source = jd.load(tar, image_column=False, fields=["npy"])
    assert names_of(source) == ["cat", "dog"]


def test_a_tar_with_splits_and_captions_is_not_taken_whole(tmp_path):
    stems = [f"{split}/{name}/0" for split in ("train", "val") for name in ("cat", "dog")]
    files = {stem + end: data for stem in stems for end, data in ((".png", IMAGE), (".txt", b"a"))}
    tar = write(tmp_path / "all.tar", tar_bytes(files))
    with pytest.raises(jd.DataError, match='format="folder"'):
        jd.load(tar, fields=["txt"])
    assert names_of(jd.load(tar, fields=["txt"], format="folder")) == ["cat", "dog"]


def test_a_parquet_split_with_names_of_its_own_has_trainings_numbers(tmp_path):
    hugging_face(("ant", "cat", "dog")).to_parquet(tmp_path / "train-0.parquet")
    hugging_face(("cat", "unused", "dog")).to_parquet(tmp_path / "val-0.parquet")
    assert jd.load(tmp_path, split="val").labels.tolist() == [1, 2, 2, 1]


def test_some_shards_are_compared_with_all_of_trainings(tmp_path):
    for name, labels in {"train-0": "b", "train-1": "c", "train-2": "a", "val-0": "c"}.items():
        write(tmp_path / f"{name}.tar", tar_bytes({"0.png": IMAGE, "0.cls": labels.encode()}))
    for paths in tmp_path / "val-0.tar", f"{tmp_path}/val-{{0..0}}.tar", [tmp_path / "val-0.tar"]:
        assert jd.load(paths).labels.tolist() == [2]


def test_options_of_one_split_do_not_hide_the_training_split(tmp_path):
    for split, names in ("train", ["ant", "cat", "dog"]), ("val", ["cat", "dog"]):
        for name in names:
            write(tmp_path / f"{split}/{split}-{name}.png", IMAGE)
        lines = "".join(f"{split}-{name}.png,{name}\n" for name in names)
        write(tmp_path / f"lists/{split}.csv", f"file,label\n{lines}")
        np.savez(tmp_path / f"{split}.npz", images=noise(len(names), 4, 4, 3), labels=names)
    assert jd.load(tmp_path / "lists/val.csv", root=tmp_path / "val").labels.tolist() == [1, 2]
    assert jd.load(tmp_path / "val.npz", fields={"w": np.ones(2)}).labels.tolist() == [1, 2]


def test_numbers_in_a_table_are_not_taken_for_trainings_names(tmp_path):
    for name in "123":
        write(tmp_path / f"train/{name}/a.png", IMAGE)
        write(tmp_path / f"val/{name}.png", IMAGE)
    write(tmp_path / "val/labels.csv", "file,label\n1.png,1\n2.png,2\n3.png,3\n")
    assert jd.load(tmp_path / "val", first_label=1).labels.tolist() == [0, 1, 2]


def folders(root, names):
    for name in names:
        write(root / name / "a.png", IMAGE)
    return root


def zipped(folder):
    shutil.make_archive(folder, "zip", folder)
    shutil.rmtree(folder)
    return folder.with_suffix(".zip")


@pytest.mark.parametrize("is_train_zipped", [False, True])
def test_a_split_may_be_a_zip(is_train_zipped, tmp_path):
    train = folders(tmp_path / "train", ["ant", "bee", "cat"])
    val = zipped(folders(tmp_path / "val", ["ant", "cat"]))
    if is_train_zipped:
        zipped(train)
    assert jd.load(tmp_path).labels.tolist() == [0, 1, 2]
    assert jd.load(tmp_path, split="val").labels.tolist() == jd.load(val).labels.tolist() == [0, 2]


def test_a_split_of_one_class_has_its_label(tmp_path):
    folders(tmp_path / "train", ["ant", "bee", "cat"])
    assert jd.load(folders(tmp_path / "val", ["cat"])).labels.tolist() == [2]
    assert jd.load(folders(tmp_path / "test", ["unknown"])).labels is None


def test_numeric_labels_stay_the_folders_numbers(tmp_path):
    for split in "train", "val":
        folders(tmp_path / split, "123")
    for path, split in (tmp_path, "val"), (tmp_path / "val", "train"):
        assert jd.load(path, split=split, numeric_labels=True).labels.tolist() == [1, 2, 3]


def test_boxes_in_a_zip_have_trainings_numbers(tmp_path):
    for split, names in ("train", "amz"), ("val", "mz"):
        write(tmp_path / split / "a.png", IMAGE)
        content = {
            "images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": ord(name), "name": name} for name in names],
            "annotations": [{"image_id": 1, "category_id": ord("m"), "bbox": [1, 1, 4, 4]}],
        }
        write(tmp_path / split / "boxes.json", json.dumps(content))
        zipped(tmp_path / split)
    for val in jd.load(tmp_path / "val.zip"), jd.load(tmp_path, split="val"):
        assert val[0]["box_labels"][0] == 1 and val.classes == list("amz")


def test_zips_beside_a_table_are_not_opened_without_it(tmp_path):
    write(tmp_path / "train/a.png", IMAGE)
    zipped(tmp_path / "train")
    write(tmp_path / "labels.csv", "file,label\na.png,cat\n")
    with pytest.raises(jd.DataError, match=r"Unpack train\.zip"):
        jd.load(tmp_path)


@pytest.mark.parametrize(
    ("train", "val", "other"),
    [
        ("train_10", "val_10", "train_100"),
        ("train2017", "val2017", "train2021"),
        ("fold0-train-0", "fold0-val-0", "fold1-train-0"),
    ],
)
def test_another_datasets_shards_are_not_taken_for_trainings(train, val, other, tmp_path):
    for name, labels in (train, "bc"), (val, "c"), (other, "a"):
        files = {f"{n}.{e}": d for n in labels for e, d in (("png", IMAGE), ("cls", n.encode()))}
        write(tmp_path / f"{name}.tar", tar_bytes(files))
    assert jd.load(tmp_path / f"{val}.tar").labels.tolist() == [1]


def test_a_parquet_split_needs_at_most_one_of_trainings_shards(tmp_path, own_cache):
    hugging_face(("ant", "cat", "dog")).to_parquet(first := tmp_path / "train-0.parquet")
    write(tmp_path / "train-1.parquet", "not downloaded yet")
    hugging_face().to_parquet(tmp_path / "val-0.parquet")
    assert jd.load(tmp_path, split="val", stage=True).labels.tolist() == [1, 2, 2, 1]
    assert [file.name for file in own_cache.rglob("*.parquet")] == ["val-0.parquet"]
    write(first, "not downloaded yet")
    assert names_of(jd.load(tmp_path, split="val")) == PETS


def test_a_zip_beside_its_table_is_no_split_without_labels(tmp_path):
    folders(tmp_path / "train", ["cat", "dog"])
    write(tmp_path / "val/a.png", IMAGE)
    zipped(tmp_path / "val")
    write(tmp_path / "val.csv", "file,label\na.png,dog\n")
    with pytest.raises(jd.DataError, match="no val split"):
        jd.load(tmp_path, split="val")


def test_a_datasets_own_classes_are_not_swapped():
    class Pets(list):
        def __init__(self):
            super().__init__([(IMAGE, 0), (IMAGE, 1)])
            self.classes = ["cat", "dog"]

    with pytest.raises(ValueError, match="own classes in other places"):
        jd.ExternalSource(Pets(), classes=["dog", "cat"])
