"""`fields.Image(follows=False)` and `ops.Of`."""

import numpy as np
import pytest
from helpers import by_pillow, digests, drawn, encoded, tar_bytes, write
from programs.recipes import WHOLE_RECIPE
from scenes import SCENE_FIELDS, scene

import jaxdata as jd
from jaxdata import fields, ops
from jaxdata.cli import main
from jaxdata.imaging.jpeg import libjpeg

WRIST = {"wrist": fields.Image("wrist.jpg", follows=False)}


def robot(root, bad=(), size=None, **options):
    files = {}
    for n in range(16):
        files[f"{n}.base.jpg"] = encoded(drawn(30, 40, n))
        wrist = encoded(drawn(*(size or (200 + 9 * n, 333)), 99 + n), quality=95)
        files[f"{n}.wrist.jpg"] = dict(bad).get(n, wrist)
    shard = write(root / "0.tar", tar_bytes(files))
    return jd.load(shard, **{"image_column": "base.jpg", "fields": WRIST, **options})


def test_a_view_of_it_is_what_it_would_be_of_a_main_image(tmp_path, monkeypatch):
    source, recipe = robot(tmp_path), WHOLE_RECIPE[:-1]
    swapped = jd.load(tmp_path / "0.tar", image_column="wrist.jpg")
    options = {"batch_size": 8, "shuffle": True, "epochs": 2, "geometry": True}
    expected = list(jd.Loader(swapped, {"wrist": recipe}, **options))
    main_view = list(
        jd.Loader(jd.load(tmp_path / "0.tar", image_column="base.jpg"), recipe, **options)
    )
    monkeypatch.setattr(libjpeg.JpegPicture, "read", None)  # so only windows are decoded
    views = {"image": recipe, "wrist": [ops.Of("wrist"), *recipe]}
    for batch, own, other in zip(
        jd.Loader(source, views, **options), expected, main_view, strict=True
    ):
        assert all((batch[key] == other[key]).all() for key in other)
        assert (batch["wrist"] == own["wrist"]).all()
        assert (batch["wrist_to_original"] == own["wrist_to_original"]).all()
        assert (batch["wrist_original_size"] == own["original_size"]).all()


def test_without_a_view_it_is_batched_as_it_is(tmp_path):
    source = robot(tmp_path / "even", size=(9, 70))
    loader = jd.Loader(source, recipe := [ops.RandomResizedCrop(8), ops.RandomFlip()], batch_size=8)
    expected = by_pillow(encoded(drawn(9, 70, 100), quality=95))
    assert (loader[0]["wrist"][1] == expected).all() and (source[1]["wrist"] == expected).all()
    assert loader.transforms == recipe and ops.Resize(4).map(source[1])["wrist"].shape == (9, 70, 3)
    with pytest.raises(jd.DataError, match="'wrist' has shape"):
        jd.Loader(robot(tmp_path / "uneven"), recipe, batch_size=8)[0]


def test_masks_stay_with_the_main_image_and_transforms_see_each_view():
    items = [scene(n) | {"side": np.full((5, 7 + n, 1), n, np.float32)} for n in range(8)]
    source = jd.ExternalSource(
        items, fields=SCENE_FIELDS | {"side": fields.Image("side", follows=False)}
    )
    mean = ops.Apply(np.mean, input="image", output="mean")
    small = [ops.Of("side"), ops.Resize((2, 2))]
    views = {
        "side": [*small, mean],
        "two": [small[0], ops.Views(2), small[1]],
        "image": [ops.Resize((8, 8))],
    }
    batch = jd.Loader(source, views, batch_size=8)[0]
    assert batch["segmentation"].shape == (8, 8, 8) and "side_segmentation" not in batch
    assert batch["mean"].tolist() == list(range(8)) and batch["two"].shape == (8, 2, 2, 2, 1)
    with pytest.raises(ValueError, match="follow the main image"):
        jd.Loader(source, small, batch_size=8)
    with pytest.raises(ValueError, match="follows=False"):
        jd.Loader(source, [ops.Of("depth")], batch_size=8)
    with pytest.raises(ValueError, match="must be the first"):
        jd.Loader(source, {"a": small[::-1], "image": []}, batch_size=8)


def test_a_source_may_have_no_main_image(tmp_path):
    source = robot(tmp_path, image_column=False)
    loader = jd.Loader(source, [ops.Of("wrist"), ops.CenterCrop(8)], batch_size=8)
    assert sorted(loader[0]) == ["image", "index", "mask"] and jd.show(loader[0], loader).width


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_bad_or_small_one_is_its_examples_error(tmp_path):
    source = robot(tmp_path, {2: b"<html>", 5: encoded(drawn(4, 4))})
    views = {"image": [], "wrist": [ops.Of("wrist"), ops.RandomCrop(8)]}
    with pytest.raises(jd.DataError, match=r"0\.tar.*field 'wrist'"):
        jd.Loader(source, views, batch_size=8)[0]
    batch = jd.Loader(source, views, batch_size=8, on_error="skip")[0]
    assert np.flatnonzero(~batch["mask"]).tolist() == [2, 5]


@pytest.mark.filterwarnings("ignore:.*shrank")
def test_packs_and_commands_keep_it(tmp_path):
    source, views = robot(tmp_path / "data"), {"wrist": [ops.Of("wrist"), ops.RandomResizedCrop(8)]}
    expected = digests(jd.Loader(source, views, batch_size=8))
    for name, options in {"whole": {}, "shrunk": {"max_side": 16}}.items():
        jd.pack(source, tmp_path / name, **options)
        assert digests(jd.Loader(jd.load(tmp_path / name), views, batch_size=8)) == expected
    assert main(["preview", str(tmp_path / "whole"), "--out", str(tmp_path / "a.png")]) == 0
    assert main(["check", str(tmp_path / "whole")]) == 0
