"""The cached tables of offsets, and shards that change or are damaged."""

import os
import pickle
import tarfile

import numpy as np
import pytest
from helpers import by_pillow, run_python, snapshot, tar_bytes
from shard_files import WRITERS, assert_same, examples, write_shards

import jaxdata as jd

every_format = pytest.mark.parametrize("kind", WRITERS)
ROWS, OTHERS = examples(8), examples(8, seed=1)[::-1]


@every_format
def test_only_a_changed_shard_is_scanned_again(tmp_path, own_cache, kind):
    jd.load(write_shards(tmp_path, kind, ROWS, 4))
    times = {file: file.stat().st_mtime_ns for file in own_cache.glob("offsets/*/*")}
    status = (shard := tmp_path / f"train-00001-of-00002.{kind}").stat()
    WRITERS[kind](shard, OTHERS[:4])
    os.utime(shard, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_same(jd.load(tmp_path), ROWS[:4] + OTHERS[:4])
    assert len(list(own_cache.glob("offsets/*/*"))) == 3
    assert times == {file: file.stat().st_mtime_ns for file in times}


@every_format
@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_a_shard_that_changes_while_open_is_never_skipped(tmp_path, kind, change):
    source = jd.load(write_shards(tmp_path, kind, ROWS * 2, 4))
    (shard := tmp_path / f"train-00001-of-00004.{kind}").unlink()
    if change == "replaced":
        WRITERS[kind](shard, OTHERS[:4])
    with pytest.raises(jd.DataError, match=r"00001-of-00004.*changed or removed"):
        jd.Loader(source, batch_size=8, on_error="skip")[0]


@every_format
def test_a_shard_that_is_only_touched_reads_on(tmp_path, kind):
    source = jd.load(write_shards(tmp_path, kind, ROWS, 8))
    next(tmp_path.iterdir()).touch()
    assert_same(source, ROWS)


@pytest.mark.parametrize("cache", ["inside", "unwritable"])
def test_it_does_without_a_cache(tmp_path, cache):
    before = snapshot(folder := write_shards(tmp_path / "shards", "tar", ROWS, 4))
    (tmp_path / "file").touch()
    assert_same(
        jd.load(folder, cache_dir=(folder if cache == "inside" else tmp_path / "file") / "c"), ROWS
    )
    assert snapshot(folder) == before


def mutations(data, count, places=None):
    rng = np.random.default_rng(0)
    for number in range(count):
        changed, at = bytearray(data), rng.choice(places or len(data))
        if number % 4 == 0:
            del changed[at:]
        elif number % 4 == 1:
            changed[at : at + 600] = bytes(len(changed[at : at + 600]))
        else:
            changed[at] ^= 1 << rng.integers(8)
        yield bytes(changed)


def sound_examples(source):
    """How many can be read. Each of those must be right."""
    count = 0
    for index, row in enumerate(ROWS[: len(source)]):
        try:
            example = source[index]
        except jd.DataError:
            continue
        np.testing.assert_array_equal(example["image"], by_pillow(row["image"]))
        assert example["label"] == row["label"]
        count += 1
    return count


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("jaxdata.system.storage.wait_for_tick", lambda _: None)


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
def test_mutated_shards_read_rightly_or_raise(tmp_path, kind, no_waiting):
    WRITERS[kind](path := tmp_path / f"whole.{kind}", ROWS)
    places = None
    if kind == "tar":  # which has a checksum only for each header
        with tarfile.open(path) as archive:
            places = [member.offset_data - 512 + n for member in archive for n in range(157)]
    noticed = 0
    for number, data in enumerate(mutations(path.read_bytes(), 400, places)):
        (mutated := tmp_path / f"{number}.{kind}").write_bytes(data)
        try:
            source = jd.load(mutated)
            assert len(source) == len(ROWS)
            noticed += sound_examples(source) < len(ROWS)
        except jd.DataError:
            noticed += 1
    assert noticed > 380


@every_format
def test_mutations_after_the_scan_read_rightly_or_raise(tmp_path, kind):
    WRITERS[kind](path := tmp_path / f"a.{kind}", ROWS)
    whole, noticed = path.read_bytes(), 0
    pickled = pickle.dumps(jd.load(path))
    for data in mutations(whole, 150):
        path.write_bytes(data)
        noticed += sound_examples(pickle.loads(pickled)) < len(ROWS)
    assert noticed > 50


@every_format
def test_a_mutated_table_is_made_again(tmp_path, own_cache, kind):
    jd.load(write_shards(tmp_path, kind, ROWS, 8))
    whole = (table := next(own_cache.glob("offsets/*/*"))).read_bytes()
    for data in mutations(whole, 60):
        table.write_bytes(data)
        assert sound_examples(jd.load(tmp_path)) == len(ROWS)
        assert table.read_bytes() == whole


@pytest.mark.long
def test_10_000_shards_under_a_limit_of_256_open_files(tmp_path):
    for label in range(2):
        (tmp_path / f"{label}").write_bytes(
            tar_bytes({"a.jpg": ROWS[0]["image"], "a.cls": b"%d" % label})
        )
    for number in range(10_000):
        (tmp_path / f"{number:05d}.tar").symlink_to(f"{number % 2}")
    program = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
import jaxdata as jd
for buffer in None, 2000:
    options = dict(batch_size=500, shuffle=True, shuffle_buffer=buffer, threads=32)
    loader = jd.Loader(jd.load(sys.argv[1]), **options)
    print(sum(int(batch["label"].sum()) for batch in loader))
"""
    assert run_python("-c", program, tmp_path).split() == ["5000"] * 2
