"""Latents and features: sources of fields alone, and arrays in the image's place."""

import io
import json
import shutil

import grain
import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import digests, tar_bytes, write
from shard_files import write_tfrecord

import jaxdata as jd
from jaxdata import ops
from jaxdata.cli import main

LATENTS = np.random.default_rng(0).normal(size=(10, 4, 6, 5)).astype(np.float32)
LABELS = [0] * 5 + [1] * 5

# What `tf.io.serialize_tensor` gives for [[1.5, -2, 0.25]] in bfloat16.
BFLOAT16 = bytes.fromhex("080e120812020801120208032206c03f00c0803e")


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def serialised(array):
    shape = b"".join(b"\x12\x02\x08%c" % side for side in array.shape)
    size = bytes([array.nbytes & 127 | 128, array.nbytes >> 7])
    return b"\x08\x01\x12%c%s\x22%s%s" % (len(shape), shape, size, array.tobytes())


def in_folders(folder):
    for number, (latent, label) in enumerate(zip(LATENTS, LABELS, strict=True)):
        write(folder / f"{label}/{number}.npy", npy(latent))
    return folder, "npy"


def in_a_zip(folder):
    return shutil.make_archive(folder / "all", "zip", in_folders(folder / "tree")[0]), "npy"


def in_a_tar(folder):
    files = {}
    for number, (latent, label) in enumerate(zip(LATENTS, LABELS, strict=True)):
        files |= {f"{number}.npy": npy(latent), f"{number}.cls": b"%d" % label}
    return write(folder / "0.tar", tar_bytes(files)), "npy"


def in_tfrecords(folder):
    rows = [{"z": serialised(z), "label": n} for z, n in zip(LATENTS, LABELS, strict=True)]
    write_tfrecord(folder / "0.tfrecord", rows)
    return folder, "z"


def in_parquet(folder):
    lists = pa.array(LATENTS.tolist(), pa.list_(pa.list_(pa.list_(pa.float32()))))
    pq.write_table(pa.table({"z": lists, "label": LABELS}), folder / "0.parquet", row_group_size=4)
    return folder, "z"


def in_an_npz(folder):
    np.savez(folder / "all.npz", z=LATENTS, labels=LABELS)
    return folder / "all.npz", "z"


each_format = pytest.mark.parametrize(
    "make", [in_folders, in_a_zip, in_a_tar, in_tfrecords, in_parquet, in_an_npz]
)


@each_format
def test_batches_have_the_fields_and_no_image(tmp_path, make):
    path, column = make(tmp_path)
    source = jd.load(path, image_column=False, fields={"latent": column})
    loader = jd.Loader(
        source, [ops.OneHot()], batch_size=8, shuffle=True, shuffle_buffer=8, epochs=2
    )
    for batch in loader:
        assert batch.keys() == loader.element_spec.keys() == {"latent", "label", "index", "mask"}
        index, mask = np.asarray(batch["index"]), np.asarray(batch["mask"])
        np.testing.assert_array_equal(np.asarray(batch["latent"])[mask], LATENTS[index[mask]])
        assert (
            np.asarray(batch["label"]).argmax(1)[mask].tolist()
            == np.take(LABELS, index[mask]).tolist()
        )
    first, second = iter(loader), iter(loader)
    next(first)
    second.set_state(json.loads(json.dumps(first.get_state())))
    assert digests(first) == digests(second)
    np.testing.assert_array_equal(source.column("latent"), LATENTS)


@each_format
def test_an_array_may_be_the_image(tmp_path, make):
    path, column = make(tmp_path)
    source = jd.load(path, image_column=column, channels_first=True)
    batch = jd.Loader(source, [ops.RandomFlip(1), ops.CenterCrop((4, 5))], batch_size=8)[0]
    np.testing.assert_array_equal(batch["image"], LATENTS.transpose(0, 2, 3, 1)[:8, 1:5, ::-1])
    assert source.sizes().tolist() == [[6, 5]] * 10


def test_a_tensor_of_bfloat16(tmp_path):
    write_tfrecord(tmp_path / "0.tfrecord", [{"z": BFLOAT16}] * 8)
    values = jd.Loader(jd.load(tmp_path, image_column=False, fields=["z"]), batch_size=8)[0]["z"]
    assert values.dtype == ml_dtypes.bfloat16 and values[0].tolist() == [[1.5, -2, 0.25]]


def test_transforms_get_no_image_and_workers_give_the_same():
    class Noisy(grain.transforms.RandomMap):
        def random_map(self, example, rng):
            assert "image" not in example
            return {**example, "z": example["z"] + rng.normal(size=5).astype(np.float32)}

    source = jd.ArraySource(image_column=False, fields={"z": LATENTS}, labels=LABELS)
    transforms = [Noisy(), ops.Apply(np.sum, input="z", output="total")]
    here, there = (jd.Loader(source, transforms, batch_size=8, processes=n) for n in (0, 1))
    assert digests(here) == digests(there)
    np.testing.assert_allclose(here[0]["total"], here[0]["z"].sum(axis=(1, 2, 3)), rtol=1e-4)
    assert not np.allclose(here[0]["z"], LATENTS[:8])


def test_another_librarys_dataset():
    source = jd.ExternalSource([{"z": z} for z in LATENTS], image_column=False, fields=["z"])
    np.testing.assert_array_equal(jd.Loader(source, batch_size=8)[0]["z"], LATENTS[:8])


@pytest.mark.parametrize(
    "use",
    [
        lambda source: jd.Loader(source, [ops.RandomFlip()], batch_size=8),
        lambda source: jd.Loader(source, [ops.Normalize(0, 1)], batch_size=8),
        lambda source: jd.Loader(source, {"a": [], "b": []}, batch_size=8),
        lambda source: source.sizes(),
        jd.stats,
    ],
    ids=["a host op", "a device op", "views", "sizes", "stats"],
)
def test_what_needs_an_image_says_so(use):
    with pytest.raises(ValueError, match=r"needs images.*image_column=False"):
        use(jd.ArraySource(image_column=False, fields={"z": LATENTS}))


def test_info_and_check(tmp_path, capsys):
    path, _ = in_a_tar(tmp_path)
    for command in "info", "check":
        assert (
            main(
                [command, str(path), "--option", "image_column=False", "--option", "fields=['npy']"]
            )
            == 0
        )
    assert "npy" in capsys.readouterr().out
