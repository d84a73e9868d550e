import io
import pickle
import shutil
import time

import grain
import numpy as np
import pytest
import stores
from array_record.python.array_record_module import ArrayRecordWriter
from helpers import digests, encoded, make_tree, noise, write
from PIL import Image
from werkzeug import Response

import jaxdata as jd
from jaxdata import ops

IMAGES = noise(8, 6, 6, 3)


@pytest.mark.parametrize(
    "image",
    [np.asarray, Image.fromarray, lambda x: encoded(x, "PNG")],
    ids=["array", "Pillow", "bytes"],
)
@pytest.mark.parametrize(
    "item", [lambda x, y: (x, y), lambda x, y: {"img": x, "label": y}], ids=["pair", "dict"]
)
def test_any_kind_of_item(image, item):
    items = [item(image(pixels), label) for label, pixels in enumerate(IMAGES)]
    batch = jd.Loader(items, [ops.OneHot()], batch_size=8)[0]
    np.testing.assert_array_equal(batch["image"], IMAGES)
    np.testing.assert_array_equal(batch["label"], np.eye(8))


def test_other_column_names():
    items = [{"photo": image, "kind": 1} for image in IMAGES]
    with pytest.raises(ValueError, match="image_column="):
        jd.Loader(items, batch_size=8)[0]
    assert jd.ExternalSource(items, image_column="photo", label_column="kind")[0]["label"] == 1


def test_an_array_record_source(tmp_path):
    writer = ArrayRecordWriter(file := str(tmp_path / "a.array_record"), "group_size:1")
    for image in IMAGES:
        writer.write(encoded(image, "PNG"))
    writer.close()
    batch = jd.Loader(grain.sources.ArrayRecordDataSource(file), batch_size=8)[0]
    np.testing.assert_array_equal(batch["image"], IMAGES)


def test_a_hugging_face_dataset_equals_its_folder(tmp_path):
    import datasets

    folder = jd.FolderSource(make_tree(tmp_path / "images", 9))
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=folder.classes)
    )
    columns = {"image": list(map(folder.locate, range(9))), "label": folder.labels.tolist()}
    datasets.Dataset.from_dict(columns, features).save_to_disk(tmp_path / "saved")
    dataset = datasets.load_from_disk(tmp_path / "saved")
    assert pickle.loads(pickle.dumps(jd.ExternalSource(dataset))).classes == folder.classes
    options = {"transforms": [ops.RandomResizedCrop(8)], "batch_size": 8, "weights": "balanced"}
    assert digests(jd.Loader(dataset, **options)) == digests(jd.Loader(folder, **options))


def test_a_hugging_face_dataset_whose_images_stay_in_a_zip(tmp_path):
    import datasets

    folder = jd.FolderSource(make_tree(tmp_path / "images", 9))
    archive = shutil.make_archive(tmp_path / "images", "zip", tmp_path / "images")
    columns = {"image": [f"zip://{name}::{archive}" for name in folder.names]}
    dataset = datasets.Dataset.from_dict(columns | {"label": folder.labels.tolist()})
    dataset = dataset.cast_column("image", datasets.Image())
    np.testing.assert_array_equal(jd.ExternalSource(dataset)[4]["image"], dataset[4]["image"])
    options = {"transforms": [ops.RandomResizedCrop(8)], "batch_size": 8}
    assert digests(jd.Loader(dataset, **options)) == digests(jd.Loader(folder, **options))


def test_a_zip_on_a_server_is_read_with_the_storage_options(tmp_path):
    folder = jd.FolderSource(make_tree(tmp_path / "images", 3))
    shutil.make_archive(tmp_path / "images", "zip", tmp_path / "images")
    with stores.web_store(tmp_path) as site:
        site.guard = lambda request: None if "X-Key" in request.headers else Response(status=403)
        item = {"image": {"bytes": None, "path": f"zip://bee/001.jpg::{site.url}/images.zip"}}
        source = jd.ExternalSource([item], storage_options={"X-Key": "k"})
        np.testing.assert_array_equal(source[0]["image"], folder[1]["image"])


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_path_that_never_had_a_file_is_skipped_and_one_that_loses_it_is_not(tmp_path):
    files = [write(tmp_path / f"{number}.jpg") for number in range(7)]
    items = [{"image": {"bytes": None, "path": str(f)}} for f in [*files, tmp_path / "no/7.jpg"]]
    time.sleep(0.1)
    loader = jd.Loader(items, batch_size=8, on_error="skip")
    assert loader[0]["mask"].tolist() == [True] * 7 + [False]
    files[0].unlink()
    with pytest.raises(jd.DataError, match="while it was open"):
        loader[0]


@pytest.mark.filterwarnings("ignore:skipped")
def test_bad_content_inside_a_dataset_can_be_skipped():
    class Decoding(list):
        def __getitem__(self, index):
            return Image.open(io.BytesIO(super().__getitem__(index))), 0

    items = Decoding([b"junk", *(encoded(image) for image in IMAGES[1:])])
    assert jd.Loader(items, batch_size=8, on_error="skip")[0]["mask"].sum() == 7


def test_a_path_is_not_a_source(tmp_path):
    with pytest.raises(TypeError, match=r"jd\.load"):
        jd.Loader(write(tmp_path / "a.jpg"), batch_size=8)


GRAINS = grain.MapDataset.source(jd.ArraySource(IMAGES)).seed(0)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (GRAINS.random_map(ops.RandomFlip()), "the loader's list of ops"),
        (GRAINS.random_map(ops.RandomFlip()).map(dict).shuffle()[2:], "the loader's list of ops"),
        (grain.MapDataset.mix([GRAINS, GRAINS[:2]]), r"jd\.mix"),
        (GRAINS.filter(bool), r"jd\.subset"),
        (GRAINS.batch(2), "batch_size="),
        (GRAINS.repeat(), "epochs=None"),
    ],
    ids=["random_map", "further up", "mix", "filter", "batch", "repeat"],
)
def test_a_grain_dataset_without_a_fixed_example_for_each_index_is_refused(dataset, message):
    with pytest.raises(ValueError, match=message):
        jd.Loader(dataset, batch_size=8)


def test_a_grain_dataset_of_fixed_examples_gives_them_all():
    dataset = grain.MapDataset.concatenate([GRAINS[:3].repeat(2), GRAINS.shuffle()[:2]]).map(dict)
    expected = [example["image"] for example in dataset]
    np.testing.assert_array_equal(jd.Loader(dataset, batch_size=8)[0]["image"], expected)


def test_a_slice_gives_an_endless_grain_dataset_an_end():
    batch = jd.Loader(GRAINS[:3].repeat()[:8], batch_size=8)[0]
    np.testing.assert_array_equal(batch["image"], IMAGES[np.arange(8) % 3])
