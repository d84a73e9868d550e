"""Every format gives the same for the same rows, on a disk and through a store."""

import itertools
import pickle

import numpy as np
import pytest
from formats_written import EVERY, WITH_ANY_LABELS, WITH_COLUMNS, WITH_LABELS
from helpers import by_pillow, digests, drawn, encoded
from stores import s3_store

import jaxdata as jd
from jaxdata import fields, ops

pytestmark = pytest.mark.filterwarnings("ignore:a full shuffle", "ignore:the pack leaves out")

NUMBERS = [0] * 4 + [1] * 3 + [2] * 3
LABELS = {  # as they are stored, as they are read, and the classes
    "names": (["wren", "ant", "Bär"], [2, 1, 0], ["Bär", "ant", "wren"]),
    "tags": ([["b", "a"], ["c"], ["a"]], [[1, 0], [2, -1], [0, -1]], ["a", "b", "c"]),
    "two tags on every row": ([["cat", "dog"]] * 3, [[0, 1, -1]] * 3, ["cat", "dog"]),
    "lists of numbers": ([[3, 1], [2], [0, 2]], [[3, 1], [2, -1], [0, 2]], list("0123")),
    "vectors": ([[1, 0, 1], [0, 1, 0], [0, 0, 0]], [[1, 0, 1], [0, 1, 0], [0, 0, 0]], list("012")),
}
CROP = [ops.RandomResizedCrop(8), ops.RandomFlip()]
_numbers = itertools.count()


def rows_with(labels=(0, 1, 2), side=32):
    return [
        {
            "image": encoded(drawn(side, side, number), "PNG"),
            "label": labels[label],
            "text": f"photo {number}, «naïve»",
            "score": number / 8,
        }
        for number, label in enumerate(NUMBERS)
    ]


@pytest.fixture(scope="module")
def s3():
    with s3_store() as store:
        yield store


@pytest.fixture(params=["disk", "store"])
def written(request, tmp_path):
    """It writes rows in a format, and returns their path and the rows."""

    def write(format, rows=None):
        rows = rows or rows_with(side=4 if format == "sequence files" else 32)
        inner, folder = EVERY[format](tmp_path / "data", rows), tmp_path / "data"
        if request.param == "store":
            if format == "npz":
                pytest.skip("NumPy's files are read from a disk")
            folder = request.getfixturevalue("s3").upload(folder, f"set{next(_numbers)}")
        return f"{folder}/{inner}", rows

    return write


def kinds(format):
    is_tar = format == "webdataset"
    return {"text": "txt" if is_tar else "text", "score": "json.score" if is_tar else "score"}


def images(source, **options):
    batches = jd.Loader(source, CROP, batch_size=8, shuffle=True, **options).host_batches
    return digests({key: batch[key] for key in ("image", "index", "mask")} for batch in batches)


def as_arrays(rows):
    return jd.ArraySource(np.array([by_pillow(row["image"]) for row in rows]))


@pytest.mark.parametrize("format", EVERY)
def test_images_views_and_resuming(written, format):
    path, rows = written(format)
    source, plain = jd.load(path), as_arrays(rows)
    assert images(source) == images(pickle.loads(pickle.dumps(source))) == images(plain)
    assert format not in WITH_LABELS or source.labels.tolist() == NUMBERS
    np.testing.assert_array_equal(source.sizes(), plain.sizes())
    for view in (
        lambda own: jd.subset(own, [7, 0, 7, 3]),
        lambda own: jd.concat([own, jd.subset(own, slice(2, 5))]),
        lambda own: jd.mix([jd.subset(own, [1, 8]), own], [1, 2]),
        lambda own: jd.with_fields(jd.subset(own, [9, 2]), weight=[0.5, 2]),
    ):
        assert images(view(source)) == images(view(plain))
    first, second = (
        iter(jd.Loader(s, CROP, batch_size=8, shuffle=True, epochs=2))
        for s in (source, jd.load(path))
    )
    next(first)
    second.set_state(first.get_state())
    assert digests(second) == digests(first)


@pytest.mark.parametrize("format", EVERY)
def test_options(written, format):
    path, rows = written(format)
    for cache in "bytes", "pixels":
        assert images(jd.load(path, cache=cache), epochs=2) == images(as_arrays(rows), epochs=2)
    image = jd.load(path, color="bgr")[3]["image"]
    np.testing.assert_array_equal(image, by_pillow(rows[3]["image"])[..., ::-1])
    assert jd.load(path, color="gray")[3]["image"].shape[2] == 1
    assert jd.load(path, labeled=False).labels is None
    with pytest.raises(TypeError, match="no argument 'colour'; try color"):
        jd.load(path, colour="gray")
    with pytest.raises(ValueError, match="color"):
        jd.load(path, color="purple")


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("format", WITH_ANY_LABELS)
def test_labels(written, format, kind):
    stored, read, classes = LABELS[kind]
    source = jd.load(written(format, rows_with(stored))[0])
    assert source.classes == classes and (source.labels.dtype.kind == "f") == (kind == "vectors")
    assert source.column("label").tolist() == [read[label] for label in NUMBERS]
    assert jd.Loader(source, batch_size=8)[0]["label"].tolist() == source.labels[:8].tolist()


@pytest.mark.parametrize("format", [f for f in WITH_COLUMNS if f != "pack"])
def test_given_classes_number_the_names(written, format):
    path, _ = written(format, rows_with(["ant", "bee", "cat"]))
    source = jd.load(path, classes=["cat", "dog", "ant", "bee"])
    assert source.labels.tolist() == [[2, 3, 0][label] for label in NUMBERS]
    with pytest.raises(jd.DataError, match="bee"):
        jd.load(path, classes=["ant", "cat"])


@pytest.mark.parametrize("format", WITH_COLUMNS)
def test_fields_and_columns(written, format):
    path, rows = written(format)
    columns, plain = kinds(format), jd.load(path, fields={})
    assert set(columns.values()) <= set(plain.columns)
    with_images, alone = (jd.load(path, fields=columns, image_column=c) for c in (None, False))
    for key, column in columns.items():
        expected = [row[key] for row in rows]
        assert plain.column(column).tolist() == with_images.column(key).tolist() == expected
        assert jd.subset(plain, [6, 1]).column(column).tolist() == [expected[6], expected[1]]
        for source in with_images, alone, jd.with_fields(plain, **columns):
            batch = jd.Loader(source, batch_size=8).host_batches[0]
            assert batch[key].tolist() == expected[:8] and source[9][key] == expected[9]
            assert ("image" in batch) == ("image" in source[9]) == (source is not alone)
    with pytest.raises(ValueError, match="nothing"):
        plain.column("nothing")
    with pytest.raises(ValueError, match="nothing"):
        jd.load(path, fields={"other": fields.Text("nothing")})


@pytest.mark.parametrize(
    "format",
    [
        f
        for f in EVERY
        if f in {*WITH_ANY_LABELS, "class folders", "coco", "segmentation"} - {"pack"}
    ],
)
def test_skipping(written, format):
    (rows := rows_with())[6]["image"] = b"<html>Not found</html>"
    source = jd.load(written(format, rows)[0])
    with pytest.raises(jd.DataError) as caught:
        images(source)
    assert caught.value.path == source.locate(6) and source.sizes()[6].tolist() == [0, 0]
    loader = jd.Loader(source, CROP, batch_size=8, on_error="skip")
    assert loader[0]["mask"].tolist() == [number != 6 for number in range(8)]
    assert [error.path for error in loader.errors] == [source.locate(6)]


@pytest.mark.parametrize("format", ["csv", "webdataset", "tfrecord", "parquet"])
def test_labels_that_are_not_utf_8_are_refused(tmp_path, format):
    path = tmp_path / "data"
    inner = EVERY[format](
        path,
        rows_with(
            ["B1r", "B2r", "B3r"]
            if format in ("csv", "webdataset")
            else [b"B\xe4r", b"B\xf6r", b"a"]
        ),
    )
    for file in path.glob("*.[ct][sa][vr]"):
        file.write_bytes(file.read_bytes().replace(b"B1r", b"B\xe4r").replace(b"B2r", b"B\xf6r"))
    with pytest.raises(jd.DataError, match="UTF-8"):
        jd.load(path / inner)
