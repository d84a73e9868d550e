"""The index looks after itself, and never changes a batch."""

import os
import random

import numpy as np
import pytest
from helpers import digests, snapshot, write
from programs.jpegs import COMMON, drawn_photo, jpeg

import jaxdata as jd
from jaxdata import ops
from jaxdata.datasets.indexing import coverage

pytestmark = pytest.mark.kernels

CROP = [ops.RandomResizedCrop(24, scale=(0.05, 0.3)), ops.RandomFlip()]
EVERY = np.arange(16)


@pytest.fixture
def root(tmp_path):
    for n in range(16):
        write(tmp_path / f"images/a/{n:02}.jpg", jpeg(200, 240, COMMON[n % 4], 95, n % 3, seed=n))
    return tmp_path / "images"


def batches(source, epochs=2, **options):
    with jd.Loader(source, CROP, batch_size=8, shuffle=True, epochs=epochs, **options) as loader:
        return digests(loader)


def without_index(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXDATA_INDEX_GB", "0")
        return batches(jd.FolderSource(root))


def index_files(cache):
    return list(cache.glob("seek/*"))


def test_absent_partial_and_whole_give_the_same_batches(root, own_cache):
    expected, source = without_index(root), jd.FolderSource(root)
    assert batches(source, epochs=1) == expected[:2] and not index_files(own_cache)
    coverage(source, EVERY[::2], finds=True)
    assert batches(source, epochs=1) == expected[:2] and coverage(source, EVERY).indexed == 8
    assert batches(source, threads=8) == expected and coverage(source, EVERY).indexed == 16
    before = snapshot(own_cache)
    assert batches(jd.FolderSource(root), processes=1) == expected and snapshot(own_cache) == before


def test_it_serves_every_source_of_jpeg_bytes(root, tmp_path, monkeypatch):
    folder = jd.FolderSource(root)
    jd.pack(folder, tmp_path / "pack", encoding="original")
    listed = jd.load(write(root / "list.txt", "".join(f"{name} 0\n" for name in folder.names[1:])))
    items = jd.ExternalSource([(root / name).read_bytes() for name in folder.names])
    sources = [jd.subset(folder, EVERY), listed, jd.FolderSource(root, cache="bytes"), items]
    expected = [batches(source) for source in sources]
    assert all(coverage(source, EVERY[:15]).indexed == 15 for source in sources)
    monkeypatch.setattr("jaxdata.imaging.jpeg.seek_index.SeekIndex._add", None)
    assert [batches(source) for source in sources] == expected
    assert batches(jd.load(tmp_path / "pack")) == expected[0]  # which carries its own


def test_a_file_that_is_replaced_under_its_name_size_and_time(root):
    jd.index(jd.FolderSource(root))
    for file in root.glob("*/*"):
        status, other = file.stat(), jpeg(200, 240, quality=80, seed=99)
        file.write_bytes(other.ljust(status.st_size, b"\0"))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert batches(jd.FolderSource(root)) == without_index(root)


@pytest.mark.parametrize("damage", ["flipped", "cut", "zeroed", "swapped", "random", "folder"])
def test_a_damaged_index_costs_no_pixel(root, own_cache, damage):
    jd.index(source := jd.FolderSource(root))
    (file,), rng = index_files(own_cache), random.Random(0)
    data = file.read_bytes()
    file.write_bytes(
        {
            "flipped": bytes(byte ^ (rng.random() < 0.01) for byte in data),
            "cut": data[: len(data) // 2],
            "zeroed": data[:128].ljust(len(data), b"\0"),
            "swapped": data[8:128] + data[:8] + data[128:],
        }.get(damage, rng.randbytes(len(data)))
    )
    if damage == "folder":
        file.unlink()
        file.mkdir()
    assert coverage(source, EVERY).indexed < 16 and batches(source) == without_index(root)
    assert coverage(source, EVERY).indexed == 16 * (damage != "folder")


def test_it_is_never_written_into_the_dataset_or_where_it_cannot_be(root, tmp_path):
    before = snapshot(root)
    for cache in (root / ".cache", write(tmp_path / "file")):
        assert batches(jd.FolderSource(root, cache_dir=cache)) == without_index(root)
    assert snapshot(root) == before


def test_it_stops_at_its_limit_and_then_displaces_only_unused_indexes(root, own_cache, monkeypatch):
    monkeypatch.setenv("JAXDATA_INDEX_GB", "0.001")
    other = write(own_cache / "seek/other", bytes(1_000_000))
    assert jd.index(jd.FolderSource(root)).unstored == 16 and index_files(own_cache) == [other]
    os.utime(other, (0, 0))
    assert jd.index(jd.FolderSource(root)).indexed == 16 and not other.exists()


@pytest.fixture(params=["drawn", "real"])
def photo_folder(request, tmp_path):
    if request.param == "real":
        return request.getfixturevalue("photos")
    for seed in range(12):
        write(tmp_path / f"a/{seed}.jpg", drawn_photo(seed))
    return tmp_path


def test_it_takes_at_most_5_percent_of_photos(photo_folder, own_cache):
    found = jd.index(source := jd.FolderSource(photo_folder))
    total = sum((photo_folder / name).stat().st_size for name in source.names)
    assert found.indexed > 0.9 * len(source) and not found.unstored
    assert index_files(own_cache)[0].stat().st_size <= 0.05 * total
