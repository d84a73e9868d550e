import bz2
import gzip
import io
import json
import lzma
import tarfile

import numpy as np
import pytest
import webdataset
from helpers import by_pillow, drawn, encoded, tar_bytes, write
from hypothesis import given
from hypothesis import strategies as st

import jaxdata as jd
from jaxdata.cli import main
from jaxdata.formats import tar_members as members

JPEG, PNG, WEBP = (encoded(drawn(8, 8, n), kind) for n, kind in enumerate(["JPEG", "PNG", "WEBP"]))


def shard(folder, files, name="00.tar"):
    return write(folder / name, tar_bytes(files))


@given(
    st.dictionaries(
        st.lists(st.text("aé写. ", min_size=1, max_size=30), min_size=1, max_size=6).map("/".join),
        st.binary(max_size=1100),
        max_size=4,
    ),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT]),
)
def test_members_are_those_that_tarfile_wrote(files, layout):
    stream, written = io.BytesIO(), []
    with tarfile.open(fileobj=stream, mode="w", format=layout, pax_headers={"comment": "x"}) as tar:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            try:
                tar.addfile(info, io.BytesIO(data))
                written.append((name, data))
            except ValueError:  # too long for ustar
                continue
    stream.seek(0)
    assert [(member.name, member.data) for member in members.of_archive(stream)] == written


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_examples_are_grouped_as_webdataset_groups_them(tmp_path):
    keys = ["./a", "v1.2/b", "写真/" + "long" * 40, "d e"]
    files = {"README": b"about", "__meta__/x.jpg": JPEG}
    for label, (key, suffix, image) in enumerate(
        zip(keys, ["jpg", "PNG", "webp", "left.jpeg"], [JPEG, PNG, WEBP, JPEG], strict=True)
    ):
        files |= {f"{key}.{suffix}": image, f"{key}.cls": b"%d\n" % label}
    path = shard(tmp_path, files)
    source = jd.WebDatasetSource(path)
    theirs = list(webdataset.WebDataset(str(path), shardshuffle=False))
    assert source.names == [item["__key__"].removeprefix("./") for item in theirs]
    assert source.labels.tolist() == [int(item["cls"]) for item in theirs] == [0, 1, 2, 3]
    for example, image in zip(source, [JPEG, PNG, WEBP, JPEG], strict=True):
        np.testing.assert_array_equal(example["image"], by_pillow(image))


@pytest.mark.filterwarnings("error")
def test_clutter_and_notes_are_no_examples(tmp_path):
    files = {"LICENSE.md": b"x", "._a.jpg": b"x", "a.jpg": JPEG, "._a.cls": b"x", "a.cls": b"1"}
    source = jd.load(shard(tmp_path, files))
    assert source.names == ["a"] and source[0]["label"] == 1


def test_a_caption_without_its_image_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="left out 1 files, such as b.txt"):
        assert len(jd.load(shard(tmp_path, {"a.jpg": JPEG, "a.txt": b"x", "b.txt": b"y"}))) == 1


@pytest.mark.parametrize("other", ["cls", "txt"])
def test_files_of_one_example_that_lie_apart_are_refused(tmp_path, other):
    files = {"a.jpg": JPEG, "b.jpg": JPEG, f"a.{other}": b"0", f"b.{other}": b"1"}
    with pytest.raises(jd.DataError, match="do not follow each other"):
        jd.load(shard(tmp_path, files))


def test_two_images_need_a_choice(tmp_path):
    path = shard(tmp_path, {"a.jpg": JPEG, "a.png": PNG})
    with pytest.raises(jd.DataError, match="image_column="):
        jd.WebDatasetSource(path)
    for column, image in ("jpg", JPEG), ("png", PNG):
        source = jd.WebDatasetSource(path, image_column=column)
        np.testing.assert_array_equal(source[0]["image"], by_pillow(image))
        assert jd.stats(source)[0] == pytest.approx(by_pillow(image).mean((0, 1)) / 255)


def test_columns_of_each_type(tmp_path):
    np.save(array := io.BytesIO(), np.array([[1, 2]], np.int16))
    about = json.dumps({"kind": 2, "box": {"w": 0.5}}).encode()
    files = {"a.jpg": JPEG, "a.emb.npy": array.getvalue(), "a.meta.json": about, "a.txt": b"12"}
    columns = ["emb.npy", "meta.json.box.w", "txt"]
    example = jd.load(shard(tmp_path, files), label_column="meta.json.kind", fields=columns)[0]
    assert example["emb.npy"].dtype == np.int16 and example["emb.npy"].tolist() == [[1, 2]]
    assert (example["label"], example["meta.json.box.w"], example["txt"]) == (2, 0.5, "12")


def test_a_label_that_is_no_number_is_named(tmp_path):
    labels = {"a": b"0", "b": b"3x", "c": b"1"}
    files = {
        f"{key}.{s}": data for key in labels for s, data in [("jpg", JPEG), ("cls", labels[key])]
    }
    with pytest.raises(jd.DataError, match=r"record 1 \(b\).*'3x'"):
        jd.load(shard(tmp_path, files))[1]


def test_two_archives_in_one_file_are_refused(tmp_path):
    one = tar_bytes({"a.jpg": JPEG, "a.cls": b"0"})
    with pytest.raises(jd.DataError, match="two archives"):
        jd.load(write(tmp_path / "a.tar", one + one))


@pytest.mark.parametrize(
    ("name", "compress"),
    [("a.tar.gz", gzip.compress), ("a.tar", lzma.compress)],
    ids=["gzip", "xz under a plain name"],
)
def test_a_compressed_tar_names_the_ways_out(tmp_path, own_cache, name, compress):
    path = write(tmp_path / name, compress(tar_bytes({"a.jpg": JPEG, "a.cls": b"1"})))
    with pytest.raises(jd.DataError, match=r"compressed.*`jaxdata pack`.*stage=True"):
        jd.load(path)
    assert main(["pack", str(path), str(tmp_path / "pack")]) == 0
    assert not list(own_cache.rglob("a.tar*"))
    assert jd.load(tmp_path / "pack").labels.tolist() == [1]
    assert jd.load(path, stage=True).labels.tolist() == [1]


@pytest.mark.parametrize("library", [gzip, bz2, lzma], ids=["gzip", "bzip2", "xz"])
def test_a_damaged_compressed_tar_is_named(tmp_path, library):
    data = bytearray(library.compress(tar_bytes({"a.jpg": JPEG, "a.cls": b"1"})))
    data[len(data) // 2] ^= 1
    with pytest.raises(jd.DataError, match=r"a\.tar: it cannot be unpacked"):
        jd.load(write(tmp_path / "a.tar", data), stage=True)
