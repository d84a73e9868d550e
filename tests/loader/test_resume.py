import dataclasses
import functools
import json
import pathlib
import shutil

import grain
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import FIXTURES, digest, digests, encoded, make_tree, noise, tar_bytes, write
from programs.recipes import WHOLE_RECIPE
from scenes import blocks, coco_file, mask_folders, scenes

import jaxdata as jd
from jaxdata import ops

ARRAYS = jd.ArraySource(noise(21, 8, 8), np.arange(21) % 3)
OPTIONS = {"transforms": [ops.RandomCrop(8, padding=2)], "batch_size": 8, "shuffle": True}


def restored(loader, state):
    batches = iter(loader)
    batches.set_state(json.loads(json.dumps(state)))
    return batches


def test_a_state_from_any_step_resumes_on_another_topology(tree):
    source, options = jd.FolderSource(tree), {"batch_size": 16, "shuffle": True, "epochs": 2}
    batches = iter(jd.Loader(source, WHOLE_RECIPE, **options, repeats=2))
    states, expected = [batches.get_state()], []
    for batch in batches:
        expected.append(digest(batch))
        states.append(batches.get_state())
    other = jd.Loader(source, WHOLE_RECIPE, **options, repeats=2, sharding=jax.devices()[0])
    for step, state in enumerate(states):
        assert digests(restored(other, state)) == expected[step:]


def test_a_late_step_is_reached_without_reading_earlier_ones(monkeypatch):
    loader = jd.Loader(ARRAYS, **OPTIONS, epochs=None)
    expected, reads, read = digest(loader[1_000_000]), [], ARRAYS.read_run
    monkeypatch.setattr(ARRAYS, "read_run", lambda rows: reads.append(1) or read(rows))
    with restored(loader, {**iter(loader).get_state(), "step": 1_000_000}) as batches:
        assert digest(next(batches)) == expected
    assert 1 <= len(reads) <= 4  # that batch, and those that were prefetched


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"batch_size": 16},
        {"shuffle": False},
        {"drop_remainder": True},
        {"repeats": 2},
        {"weights": "balanced"},
        {"transforms": [ops.RandomCrop(8, padding=1)]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_loader_refuses_the_state_and_says_what_differs(change):
    state = iter(jd.Loader(ARRAYS, **OPTIONS)).get_state()
    with pytest.raises(ValueError, match=f"{next(iter(change))} was .* and is now"):
        restored(jd.Loader(ARRAYS, **OPTIONS | change), state)


def test_the_data_may_move_but_not_change(tmp_path):
    here = make_tree(tmp_path / "here", 9, size=(8, 8))
    state = iter(jd.Loader(jd.FolderSource(here), **OPTIONS)).get_state()
    there = shutil.move(here, tmp_path / "there")
    moved = jd.Loader(jd.FolderSource(there, cache="bytes"), **OPTIONS, epochs=3, threads=1)
    assert len(list(restored(moved, state))) == 6
    (there / "ant/000.jpg").rename(there / "ant/001.jpg")
    with pytest.raises(ValueError, match="data was"):
        restored(jd.Loader(jd.FolderSource(there), **OPTIONS), state)


@pytest.mark.parametrize(
    "state",
    [{}, {"version": 2}, {"version": 1, "step": -1}, [3]],
    ids=["empty", "no step", "negative step", "a list"],
)
def test_what_is_not_our_state_is_refused(state):
    with pytest.raises(ValueError, match="state"):
        restored(jd.Loader(ARRAYS, **OPTIONS), state)


def test_orbax_saves_the_state(tmp_path):
    loader = jd.Loader(ARRAYS, **OPTIONS)
    with iter(loader) as batches, ocp.CheckpointManager(tmp_path) as manager:
        next(batches)
        manager.save(1, args=ocp.args.JsonSave(batches.get_state()))
        manager.wait_until_finished()
        state = manager.restore(1, args=ocp.args.JsonRestore())
    assert digests(restored(loader, state)) == [digest(loader[1]), digest(loader[2])]


def test_a_version_1_state_still_resumes():
    source = jd.PackedSource(FIXTURES / "pack-v1/tiled")
    loader = jd.Loader(source, WHOLE_RECIPE, batch_size=8, seed=3, shuffle=True, epochs=9)
    with restored(loader, json.loads((FIXTURES / "state-v1.json").read_text())) as batches:
        assert next(batches)["index"].tolist() == [2, 1, 0, -1, -1, -1, -1, -1]


def test_a_version_1_state_resumes_on_a_folder_that_now_has_a_tables_labels(tmp_path):
    for number in range(16):
        write(tmp_path / f"{number}.jpg")
    write(tmp_path / "labels.txt", "".join(f"{n}.jpg {n % 2}\n" for n in range(16)))
    state = iter(jd.Loader(jd.load(tmp_path, labeled=False), batch_size=8)).get_state()
    loader = jd.Loader(jd.load(tmp_path), batch_size=8)
    assert digests(restored(loader, state | {"version": 1, "step": 1})) == [digest(loader[1])]
    with pytest.raises(ValueError, match="data was"):
        restored(loader, state)


@pytest.mark.parametrize("version", [2, 3])
def test_a_state_of_each_later_version_still_resumes(version):
    source = jd.PackedSource(FIXTURES / "pack-v2/tiled")
    loader = jd.Loader(source, WHOLE_RECIPE, batch_size=8, seed=3, shuffle=True, epochs=9)
    with restored(loader, json.loads((FIXTURES / f"state-v{version}.json").read_text())) as batches:
        assert digest(next(batches)) == digest(loader[4])


def scaled(image, by=1):
    return image * by


@dataclasses.dataclass
class Stamp(grain.transforms.Map):
    mark: object

    def map(self, example):
        return example


@pytest.mark.parametrize(
    ("make", "first", "second"),
    [
        (lambda by: Stamp(functools.partial(scaled, by=by)), 1, 2),
        (Stamp, pathlib.Path("logos/a.png"), pathlib.Path("logos/b.png")),
        (Stamp, np.zeros(5000), np.eye(1, 5000, 2500)[0]),
        (lambda value: Stamp(lambda image, by=value: image), 1, 2),
    ],
    ids=["partial", "path", "array", "default"],
)
def test_a_changed_setting_in_a_users_transform_is_noticed(make, first, second):
    state = iter(jd.Loader(ARRAYS, [make(first)], batch_size=8)).get_state()
    assert restored(jd.Loader(ARRAYS, [make(first)], batch_size=8), state).get_state() == state
    with pytest.raises(ValueError, match="transforms"):
        restored(jd.Loader(ARRAYS, [make(second)], batch_size=8), state)


@pytest.mark.parametrize(
    "make",
    [
        lambda tree, n: [(noise(4, 4, 3, seed=9 * n + i), i) for i in range(9)],
        lambda tree, n: [(noise(4, 4, 3), i + n) for i in range(9)],
        lambda tree, n: jd.ArraySource(np.zeros((9, 4, 4 + n, 3), np.uint8)),
        lambda tree, n: jd.FolderSource(tree, color=["rgb", "bgr"][n]),
        lambda tree, n: jd.FolderSource(tree, exif=not n),
    ],
    ids=["pixels", "labels", "shape", "color", "exif"],
)
def test_other_data_of_the_same_length_is_noticed(tree, make):
    state = iter(jd.Loader(make(tree, 0), batch_size=8)).get_state()
    assert restored(jd.Loader(make(tree, 0), batch_size=8), state).get_state() == state
    with pytest.raises(ValueError, match="different loader"):
        restored(jd.Loader(make(tree, 1), batch_size=8), state)


def state_of(source):
    return iter(jd.Loader(source, batch_size=8)).get_state()


def resumes(state, source):
    return restored(jd.Loader(source, batch_size=8), state).get_state()["step"] == state["step"]


@pytest.mark.parametrize(
    "make", [jd.FolderSource, lambda _: scenes()], ids=["a folder", "every kind of field"]
)
def test_a_state_resumes_on_a_lossless_pack_and_not_on_a_lossy_one(tree, tmp_path, make):
    state = state_of(source := make(tree))
    for encoding in ("original", "raw", "tiled"):
        jd.pack(source, tmp_path / encoding, encoding=encoding)
    assert resumes(state, jd.load(tmp_path / "original")) and resumes(
        state, jd.load(tmp_path / "raw")
    )
    with pytest.raises(ValueError, match="were as they came and are now packed"):
        resumes(state, jd.load(tmp_path / "tiled"))


def test_other_images_under_the_same_names_are_noticed_and_a_few_bad_files_are_not(tmp_path):
    state = state_of(jd.load(root := make_tree(tmp_path, 20, size=(8, 8))))
    write(root / "ant/000.jpg", ""), write(root / "bee/001.jpg"), write(root / "cat/002.jpg")
    assert resumes(state, jd.load(root))
    with pytest.raises(ValueError, match="20 of 20 sampled examples have other images"):
        resumes(state, jd.load(make_tree(root, 20, size=(8, 8), seed=1)))


def stereo(folder, column="left.png", **fields):
    members = {}
    for n in range(100):
        members |= {
            f"{n}.{side}.png": encoded(noise(4, 4, seed=n + len(side)), "PNG")
            for side in ("left", "right")
        }
        members[f"{n}.json"] = json.dumps({"age": n, "size": n + 1, "rare": n + (n == 10)}).encode()
    return jd.load(write(folder / "0.tar", tar_bytes(members)), image_column=column, fields=fields)


def table(folder, column):
    write(folder / "a.jpg")
    rows = "".join(f"a.jpg,{n},{n + (n == 10)}\n" for n in range(100))
    return jd.load(
        write(folder / "a.csv", f"path,age,rare\n{rows}"), labeled=False, fields={"y": column}
    )


def masked(folder, seed):
    images, masks = mask_folders(folder, masks=f"masks{seed}")
    for file in masks.iterdir():
        write(file, encoded(blocks(20, 30, seed), "PNG"))
    return jd.SegmentationSource(images, masks)


def boxed(folder, left):
    objects = [{"id": 1, "image_id": 5, "category_id": 3, "bbox": [left, 0, 5, 5]}]
    return jd.load(coco_file(folder, annotations=objects))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder, n: stereo(folder, ["left.png", "right.png"][n]), "other images"),
        (lambda folder, n: stereo(folder, y=["json.age", "json.size"][n]), "other 'y'"),
        (lambda folder, n: stereo(folder, y=["json.age", "json.rare"][n]), "was json.age"),
        (lambda folder, n: stereo(folder, **{"ab"[n]: "json.age"}), "'a' is gone"),
        (lambda folder, n: table(folder, ["age", "rare"][n]), "other 'y'"),
        (masked, "other 'segmentation'"),
        (lambda folder, n: jd.SegmentationSource(*mask_folders(folder), ignore=99 + n), "ignore"),
        (boxed, "other 'boxes'"),
    ],
    ids=[
        "image column",
        "targets",
        "nearly equal targets",
        "keys",
        "in a table",
        "masks",
        "padding",
        "boxes",
    ],
)
def test_other_columns_and_fields_are_noticed(tmp_path, make, message):
    state = state_of(make(tmp_path, 0))
    assert resumes(state, make(tmp_path / "moved", 0))
    with pytest.raises(ValueError, match=message):
        resumes(state, make(tmp_path, 1))


def test_a_field_may_be_added(tmp_path):
    assert resumes(state_of(stereo(tmp_path)), stereo(tmp_path, y="json.age"))
