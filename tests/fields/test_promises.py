"""A batch with every kind of field is still a pure function of data, seed and step."""

import jax
import numpy as np
import pytest
from helpers import FIXTURES, digest, digests, encoded, noise
from programs.recipes import FIELDS_RECIPE
from scenes import SCENE_FIELDS, blocks, scene, scenes

import jaxdata as jd
from jaxdata import fields, ops

OPTIONS = {"batch_size": 8, "shuffle": True, "epochs": 2}


@pytest.fixture(scope="module")
def expected():
    return digests(
        jd.Loader(scenes(), FIELDS_RECIPE, **OPTIONS, threads=1, sharding=jax.devices()[0])
    )


@pytest.mark.parametrize("setting", [{"threads": 5}, {"processes": 2}], ids=str)
def test_threads_processes_and_devices_change_nothing(expected, setting):
    with jd.Loader(scenes(), FIELDS_RECIPE, **OPTIONS, **setting) as loader:
        assert digests(loader) == expected and len(set(expected)) == 4


def test_a_resumed_iterator_gives_the_same(expected):
    loader = jd.Loader(scenes(), FIELDS_RECIPE, **OPTIONS)
    with iter(loader) as first, iter(loader) as second:
        next(first)
        second.set_state(first.get_state())
        assert digests(second) == expected[1:]


def test_a_single_step_gives_the_same(expected):
    assert digest(jd.Loader(scenes(), FIELDS_RECIPE, **OPTIONS)[2]) == expected[2]


@pytest.mark.parametrize("encoding", ["original", "raw"])
def test_a_lossless_pack_gives_the_same_batches(expected, encoding, tmp_path):
    jd.pack(scenes(), tmp_path, encoding=encoding)
    assert digests(jd.Loader(jd.load(tmp_path), FIELDS_RECIPE, **OPTIONS)) == expected


def test_parts_that_are_joined_again_give_the_same_batches(expected):
    whole = jd.concat([jd.subset(scenes(), slice(5)), jd.subset(scenes(), slice(5, None))])
    batches = list(jd.Loader(whole, FIELDS_RECIPE, **OPTIONS))
    assert all(batch.pop("source").max() <= 1 for batch in batches) and digests(batches) == expected


def test_a_stored_pack_still_has_every_kind():
    packed, source = jd.load(FIXTURES / "pack-v2/scenes"), scenes(2)
    for key in SCENE_FIELDS:
        np.testing.assert_array_equal(packed[1][key], source[1][key])
    assert repr(packed.fields) == repr(source.fields)


def test_a_tiled_pack_keeps_its_fields_whole_however_large(tmp_path):
    masks = np.stack([blocks(40, 600)])
    kinds = {
        "bytes": fields.Segmentation(masks),
        "deep": fields.Segmentation(masks * np.int32(300)),
        "signed": fields.Segmentation(masks.astype(int) - 1, ignore=-1),
        "swapped": fields.Image(noise(1, 40, 600, 3), color="bgr"),
    }
    jd.pack(
        source := jd.ArraySource(noise(1, 40, 600, 3), fields=kinds), tmp_path, encoding="tiled"
    )
    for key in kinds:
        np.testing.assert_array_equal(jd.load(tmp_path)[0][key], source[0][key], strict=True)
    assert "quality 90" in jd.load(tmp_path).loss


def test_fields_shrink_with_a_pack_that_is_told_to(tmp_path):
    mask = blocks(40, 80, side=2)
    kinds = {"own": fields.Segmentation([mask]), "boxes": fields.Boxes([[[8, 4, 20, 40]]], 1)}
    jd.pack(jd.ArraySource(noise(1, 40, 80, 3), fields=kinds), tmp_path, max_side=40)
    example = jd.load(tmp_path)[0]
    np.testing.assert_array_equal(example["own"], mask[::2, ::2])
    assert example["boxes"].tolist() == [[4, 2, 10, 20]]


def test_a_packs_boxes_keep_their_labels_under_other_keys(tmp_path):
    jd.pack(scenes(), tmp_path, encoding="raw")
    renamed = jd.load(tmp_path, fields={"places": "boxes", "kinds": "box_labels"})
    plain, other = (
        jd.Loader(s, [ops.CenterCrop(12)], batch_size=16)[0] for s in (scenes(), renamed)
    )
    np.testing.assert_array_equal(other["kinds"], plain["box_labels"])
    assert 0 < (other["kinds"] >= 0).sum() < 18


def test_packing_again_notices_a_changed_mask(tmp_path):
    items = [scene(0), scene(1)]
    jd.pack(jd.ExternalSource(items, fields=SCENE_FIELDS), tmp_path)
    items[1]["classes"] = encoded(blocks(47, 55, seed=9), "PNG")
    with pytest.raises(ValueError, match="packed from other data"):
        jd.pack(jd.ExternalSource(items, fields=SCENE_FIELDS), tmp_path)


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_bad_mask_is_skipped_with_its_image():
    items = [scene(n) for n in range(12)]
    items[3]["classes"] = b"<html>"
    loader = jd.Loader(
        jd.ExternalSource(items, fields=SCENE_FIELDS), FIELDS_RECIPE, batch_size=8, on_error="skip"
    )
    batch, sound = loader[0], jd.Loader(scenes(), FIELDS_RECIPE, batch_size=8)[0]
    assert batch["mask"].tolist() == [n != 3 for n in range(8)]
    assert "example 3: field 'segmentation': this is an HTML" in str(loader.errors[0])
    for key in set(batch) - {"mask"}:
        np.testing.assert_array_equal(batch[key][4:], sound[key][4:])
