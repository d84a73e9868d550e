import json
import pickle
import shutil

import grain
import numpy as np
import pytest
from helpers import (
    FIXTURES,
    by_pillow,
    digests,
    drawn,
    encoded,
    make_tree,
    mean_error,
    noise,
    python,
    snapshot,
    wait_until,
    write,
)
from PIL import Image

import jaxdata as jd
from jaxdata import fields, ops
from jaxdata.imaging.decode import open_image
from jaxdata.sources.encoded import EncodedSource


def shards(folder):
    return [file.read_bytes() for file in sorted(folder.glob("shard*record"))]


@pytest.mark.parametrize("encoding", ["raw", "original"])
def test_lossless_packs_give_the_folders_batches(tree, tmp_path, encoding):
    folder = jd.FolderSource(tree, color="bgr")
    assert jd.pack(folder, tmp_path, encoding=encoding, shard_size=10)
    packed = jd.load(tmp_path)
    packed[0]
    packed = pickle.loads(pickle.dumps(packed))
    assert (packed.classes, packed.names) == (folder.classes, folder.names)
    options = {"transforms": [ops.RandomResizedCrop(16)], "batch_size": 8, "shuffle": True}
    assert digests(jd.Loader(packed, **options)) == digests(jd.Loader(folder, **options))


class Grey(EncodedSource):
    def __init__(self, tree):
        super().__init__(tree, "gray", True, "bytes")
        self._files = sorted(tree.rglob("*.jpg"))
        self._start_cache()

    def __len__(self):
        return len(self._files)

    def _read(self, index):
        return self._files[index].read_bytes()

    def _decode(self, data):
        return open_image(data, "gray", False)


def turned(seed):
    (exif := Image.Exif())[0x0112] = 6
    return encoded(drawn(20, 30, seed), exif=exif)


SOURCES = {
    "a large photo": lambda tree: [encoded(drawn(1100, 1300))],
    "a folder": lambda tree: jd.FolderSource(tree, cache="pixels"),
    "bytes": lambda tree: jd.ArraySource(noise(9, 20, 20, 3), range(9), color="bgr"),
    "BGR through Grain": lambda tree: grain.MapDataset.source(jd.FolderSource(tree, color="bgr")),
    "floats": lambda tree: jd.ArraySource(noise(9, 20, 20, 5) / np.float32(7)),
    "Pillow's images": lambda tree: [Image.fromarray(drawn(seed=n)) for n in range(3)],
    "files and arrays": lambda tree: [drawn(), encoded(drawn(1100, 1300)), drawn(seed=1)],
    "two ways to turn": lambda tree: jd.concat(
        [jd.ExternalSource([turned(n)], exif=bool(n)) for n in (0, 1)]
    ),
    "its own decoding": lambda tree: jd.ExternalSource(Grey(tree)),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_by_default_a_pack_gives_the_batches_of_its_source(tree, tmp_path, kind):
    jd.pack(source := SOURCES[kind](tree), tmp_path)
    options = {"transforms": [ops.RandomResizedCrop(16)], "batch_size": 8, "epochs": 2}
    assert digests(jd.Loader(jd.load(tmp_path), **options)) == digests(jd.Loader(source, **options))


def test_a_mixture_is_refused_and_packs_of_its_parts_mix_as_it_does(tmp_path):
    parts = [jd.ArraySource(noise(count, 2, 2)) for count in (5, 11)]
    with pytest.raises(ValueError, match="Pack each part"):
        jd.pack(jd.mix(parts, [3, 1]), tmp_path / "both")
    assert not list(tmp_path.iterdir())
    packs = [
        jd.pack(p, tmp_path / str(n)) and jd.load(tmp_path / str(n)) for n, p in enumerate(parts)
    ]
    first, second = (
        digests(jd.Loader(jd.mix(own, [3, 1]), batch_size=8)) for own in (parts, packs)
    )
    assert first == second


def test_packing_again_without_the_encoding_names_the_one_that_is_there(tree, tmp_path):
    jd.pack(source := jd.FolderSource(tree), tmp_path, encoding="tiled")
    with pytest.raises(
        ValueError, match="Pass encoding='tiled', max_side=500, quality=90 to go on"
    ):
        jd.pack(source, tmp_path)
    assert jd.pack(source, tmp_path, encoding="tiled", max_side=500, quality=90)


@pytest.mark.parametrize(
    "choice", [{"encoding": "tiled"}, {"max_side": 500}, {"quality": 90}], ids=str
)
def test_tiled_shrinks_to_500_says_so_and_never_enlarges(tmp_path, choice):
    with pytest.warns(UserWarning, match="shrank 1 of 2 images to a longer side of 500"):
        jd.pack([(drawn(600, 1000), 1), (drawn(30, 40), 0)], tmp_path, **choice)
    large, small = jd.PackedSource(tmp_path)
    assert large["image"].shape == (300, 500, 3) and large["label"] == 1
    assert mean_error(large["image"], drawn(300, 500)) < 5 and small["image"].shape == (30, 40, 3)


def test_a_grey_first_image_does_not_take_the_colour_of_the_others(tmp_path):
    jd.pack([drawn()[..., :1], drawn()], tmp_path, encoding="raw")
    np.testing.assert_array_equal(jd.load(tmp_path)[1]["image"], drawn())


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("encoding", "limit"), [("tiled", 8), ("raw", 0), ("original", 0)])
def test_a_pack_of_each_version_still_opens(version, encoding, limit):
    source = jd.PackedSource(FIXTURES / f"pack-v{version}" / encoding)
    assert source.classes == ["ant", "bée"] and source.labels.tolist()[:3] == [0, 0, 1]
    assert source.names[:3] == ["ant/0.png", "ant/2.png", "bée/1.png"]
    for name, example in zip(source.names, source, strict=True):
        expected = by_pillow(FIXTURES / f"pack-v{version}/images" / name)
        assert mean_error(example["image"], expected) <= limit
    crop = {"transforms": [ops.RandomResizedCrop(9)], "batch_size": 8, "epochs": 4}
    pixels = [(example["image"], example["label"]) for example in source]
    assert [b["image"].tolist() for b in jd.Loader(source, **crop)] == [
        b["image"].tolist() for b in jd.Loader(pixels, **crop)
    ]
    if version == 2:
        assert (source[1]["pose"].tolist(), source[1]["note"]) == ([1.5, -1], "née 1")


def test_packing_again_leaves_a_version_1_pack_alone(tmp_path):
    folder = jd.FolderSource(FIXTURES / "pack-v1/images")
    before = snapshot(out := shutil.copytree(FIXTURES / "pack-v1/raw", tmp_path / "out"))
    with pytest.raises(ValueError, match="version 1 pack"):
        jd.pack(folder, out, encoding="raw")
    assert snapshot(out) == before


def test_an_incomplete_version_1_pack_is_finished_in_version_2(tmp_path):
    folder = jd.FolderSource(FIXTURES / "pack-v1/images")
    out = shutil.copytree(FIXTURES / "pack-v1/raw", tmp_path / "out")
    (out / "manifest.json").unlink()
    assert jd.pack(folder, out, encoding="raw") and not list(out.glob("*.array_record"))
    np.testing.assert_array_equal(jd.load(out)[2]["image"], folder[2]["image"])


@pytest.mark.parametrize("cache", [None, "pixels"])
@pytest.mark.parametrize("encoding", ["tiled", "raw", "original"])
def test_a_pack_keeps_declared_fields_and_says_which_columns_it_leaves_out(
    tmp_path, encoding, cache
):
    names = jd.FolderSource(make_tree(tmp_path / "images", 9, size=(8, 8))).names
    rows = "".join(f"{name},{n}.5,{-n},né {n},x\n" for n, name in enumerate(names))
    write(tmp_path / "images/metadata.csv", f"file_name,yaw,pitch,note,other\n{rows}")
    declared = {"note": "note", "pose": fields.Array(["yaw", "pitch"])}
    source = jd.subset(jd.load(tmp_path / "images", fields=declared), range(1, 9))
    with pytest.warns(UserWarning, match=r"leaves out the columns \['other'\]"):
        jd.pack(source, tmp_path / "out", encoding=encoding, shard_size=3)
    for chosen in (None, declared):
        loader = jd.Loader(
            jd.load(tmp_path / "out", fields=chosen, cache=cache), batch_size=8, epochs=2
        )
        for batch in loader.host_batches:
            assert batch["pose"].tolist() == [[n + 0.5, -n] for n in range(1, 9)]
            assert batch["note"].tolist() == [f"né {n}" for n in range(1, 9)]
    assert sorted(jd.load(tmp_path / "out", fields=["note"])[0]) == ["image", "label", "note"]


def test_parts_add_up_to_the_whole(tree, tmp_path):
    source = jd.FolderSource(tree)
    jd.pack(source, tmp_path / "whole", shard_size=10, threads=1)
    assert not jd.pack(source, tmp_path / "parts", shard_size=10, part=(1, 2))
    with pytest.raises(jd.DataError, match="incomplete"):
        jd.load(tmp_path / "parts")
    assert jd.pack(source, tmp_path / "parts", shard_size=10, part=(0, 2))
    assert shards(tmp_path / "parts") == shards(tmp_path / "whole")


def test_a_killed_pack_does_not_open_and_resumes(tmp_path):
    root, out, image = tmp_path / "images", tmp_path / "out", encoded(drawn(400, 400))
    for number in range(300):
        write(root / f"{'ab'[number % 2]}/{number}.jpg", image)
    with python("-m", "jaxdata", "pack", root, out, "--shard-size=30"):
        first = wait_until(lambda: next(out.glob("shard*"), None))
    with pytest.raises(jd.DataError, match="incomplete"):
        jd.PackedSource(out)
    written = first.stat().st_mtime_ns
    jd.pack(jd.FolderSource(root), out, shard_size=30)
    assert len(list(jd.PackedSource(out))) == 300 and first.stat().st_mtime_ns == written
    assert not list(out.glob(".*"))


@pytest.fixture
def shard(tree, tmp_path):
    """The only one of a small pack in `tmp_path`."""
    jd.pack(jd.subset(jd.FolderSource(tree), range(8)), tmp_path)
    (file,) = tmp_path.glob("shard*")
    return file


def test_a_damaged_record_is_named_or_skipped(shard, tmp_path):
    data = shard.read_bytes()
    shard.write_bytes(data[:600] + bytes(8) + data[608:])
    source = jd.PackedSource(tmp_path)
    with pytest.raises(jd.DataError, match=r"record 0 \(ant/000.jpg\): the record is damaged"):
        source[0]
    assert source[1]["label"] == 0
    with pytest.warns(UserWarning, match="record 0"):
        loader = jd.Loader(source, [ops.Resize((8, 8))], batch_size=8, on_error="skip")
        assert loader[0]["mask"].tolist() == [False] + [True] * 7


def test_a_damaged_table_is_refused(shard, tmp_path):
    data = shard.read_bytes()
    shard.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(jd.DataError, match="missing or damaged"):
        jd.PackedSource(tmp_path)


def test_a_cut_shard_is_refused(shard, tmp_path):
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(jd.DataError, match="shard is missing, or not"):
        jd.PackedSource(tmp_path)


def test_a_later_version_says_to_upgrade(shard, tmp_path):
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    write(tmp_path / "manifest.json", json.dumps({**manifest, "version": 3}))
    with pytest.raises(jd.DataError, match="upgrade"):
        jd.PackedSource(tmp_path)


def test_bad_images_stop_packing_or_are_left_out(tmp_path):
    write(make_tree(tmp_path / "images", 6) / "bee/001.jpg", "")
    source = jd.FolderSource(tmp_path / "images")
    with pytest.raises(jd.DataError, match=r"001\.jpg"):
        jd.pack(source, tmp_path / "out", encoding="raw")
    with pytest.warns(UserWarning, match="skipped"):
        jd.pack(source, tmp_path / "out", encoding="raw", on_error="skip")
    packed = jd.PackedSource(tmp_path / "out")
    assert packed.labels.tolist() == [0, 0, 1, 2, 2] and packed.names[2] == "bee/004.jpg"
    np.testing.assert_array_equal(packed[2]["image"], source[3]["image"])


def test_nothing_is_overwritten_or_written_into_the_dataset(tmp_path):
    source = jd.FolderSource(make_tree(tmp_path / "images", 3))
    jd.pack(source, tmp_path / "out")
    before = snapshot(tmp_path)
    for out, message in [("images/ant/out", "inside"), (".", "not empty"), ("out", "quality")]:
        with pytest.raises(ValueError, match=message):
            jd.pack(source, tmp_path / out, quality=50)
    assert snapshot(tmp_path) == before
