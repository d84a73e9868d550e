import posixpath

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import digests, drawn, encoded, noise, tar_bytes, write
from scenes import scenes
from videos import number_of, numbered

import jaxdata as jd
from jaxdata import ops
from jaxdata.sources.base import Source

LENGTHS = {"a": 12, "b": 3, "c": 11}
FRAMES = [(group, n) for group, count in LENGTHS.items() for n in range(1, count + 1)]


def file_of(number):
    return encoded(numbered(number), quality=95)


def in_folders(root):
    for group, n in FRAMES:
        write(root / f"{group}/{n}.jpg", file_of(n))
        write(root / f"{group}/{n}.json", f'{{"action": [{n}, 0]}}')
    source = jd.FolderSource(root, fields={"action": "json.action"})
    return source, [posixpath.dirname(name) for name in source.names]


def in_a_tar(root):
    files = {}
    for group, n in sorted(FRAMES, key=lambda frame: str(frame[1])):
        notes = f'{{"action": [{n}, 0], "video": "{group}"}}'.encode()
        own = {"jpg": file_of(n), "json": notes, "cls": group.encode()}
        files |= {f"{group}_{n}.{extension}": data for extension, data in own.items()}
    source = jd.load(write(root / "0.tar", tar_bytes(files)), fields={"action": "json.action"})
    return source, "json.video"


def in_parquet(root):
    rows = [{"image": file_of(n), "label": g, "action": [n, 0]} for g, n in FRAMES]
    pq.write_table(pa.Table.from_pylist(rows), root / "0.parquet", row_group_size=5)
    return jd.load(root / "0.parquet", fields=["action"]), "label"


@pytest.mark.parametrize("layout", [in_folders, in_a_tar, in_parquet])
def test_groups_and_windows(tmp_path, layout):
    frames, groups = layout(tmp_path)
    whole = jd.clips(frames, groups)
    assert (whole.classes, whole.labels.tolist()) == ([*"abc"], [0, 1, 2])
    assert (
        number_of(whole[0]["image"]).tolist()
        == whole[0]["action"][:, 0].tolist()
        == [*range(1, 13)]
    )
    assert whole.sizes().tolist() == [[48, 80]] * 3 and whole.column("action")[1].tolist() == [1, 0]

    windows = jd.clips(frames, groups, length=4, hop=3)
    (batch,) = jd.Loader(windows, batch_size=8)
    expected = np.array([1, 4, 7, 1, 4, 7, 7, 7])[:, None] + np.arange(4)
    assert (number_of(batch["image"]) == expected).all() and batch["action"].shape == (8, 4, 2)
    assert (batch["action"][..., 0] == expected).all() and (
        batch["frame_index"] == np.arange(4)
    ).all()
    assert batch["label"].tolist() == [0, 0, 0, 2, 2, 2, 2, 2] and batch["mask"].sum() == 6
    assert windows.left_out == ["1 groups of fewer than 4 frames"]


@pytest.mark.parametrize(
    "names",
    [
        ["1.0", "1.25", "1.5", "2.0"],
        ["t7.066", "t7.1", "t7.133"],
        ["3.9", "3.10", "3.11"],
        ["3.2", "3.9", "3.10"],
        ["3.7", "3.9", "3.11", "4.1"],
        ["3.02", "3.09", "3.11"],
        ["3.11", "3.20", "3.90"],
    ],
)
def test_names_may_be_times(tmp_path, names):
    for number, name in enumerate(names):
        write(tmp_path / f"a/{name}.jpg", file_of(number))
    (clip,) = jd.clips(jd.FolderSource(tmp_path), "label")
    assert number_of(clip["image"]).tolist() == list(range(len(names)))


@pytest.mark.parametrize("names", [["3.2", "3.9", "3.11"], ["1.5", "1.25"]])
def test_names_that_may_be_times_or_counters_are_refused(tmp_path, names):
    for name in names:
        write(tmp_path / f"a/{name}.jpg")
    with pytest.raises(jd.DataError, match=f"{names[0]}.jpg comes before a/{names[-1]}.*Rename"):
        jd.clips(jd.FolderSource(tmp_path), "label")


def test_names_that_are_ids_keep_their_stored_order(tmp_path):
    names = ["f3a9", "0b12", "c7de"]
    shard = tar_bytes({f"{name}.jpg": file_of(n) for n, name in enumerate(names)})
    (clip,) = jd.clips(jd.load(write(tmp_path / "0.tar", shard)), [0, 0, 0])
    assert number_of(clip["image"]).tolist() == [0, 1, 2]


def counting(lengths):
    """Clips whose pixels are their frames' numbers."""
    numbers = np.concatenate([np.arange(length, dtype=np.uint8) for length in lengths])
    groups = np.repeat(np.arange(len(lengths)), lengths)
    return jd.clips(jd.ArraySource(numbers.reshape(-1, 1, 1, 1), groups % 2), groups)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.CenterFrames(3, 2), [[0, 0, 0], [0, 2, 3], [2, 4, 6], [22, 24, 26]]),
        (ops.UniformFrames(5), [[0] * 5, [0, 1, 2, 3, 3], [0, 2, 4, 6, 9], [0, 12, 24, 36, 49]]),
        (ops.UniformFrames(1), [[0]] * 4),
    ],
)
def test_chosen_frames(op, expected):
    batch = jd.Loader(counting([1, 4, 10, 50]), [op], batch_size=8)[0]
    assert batch["frame_index"][:4].tolist() == batch["image"][:4, :, 0, 0, 0].tolist() == expected


def test_random_frames_start_anywhere_that_fits():
    loader = jd.Loader(counting([10] * 64), [ops.RandomFrames(3, 2)], batch_size=64)
    numbers = np.asarray(loader[0]["frame_index"])
    assert set(numbers[:, 0]) == set(range(6)) and (np.diff(numbers) == 2).all()
    assert numbers[:8, 0].tolist() == [4, 5, 3, 3, 4, 1, 4, 2]


def test_only_the_chosen_frames_are_read():
    class Watched(Source):
        opened, frames = [], jd.ArraySource(noise(800, 4, 4, 3))

        def __len__(self):
            return 800

        def picture(self, index):
            self.opened.append(index)
            return self.frames.picture(index)

    source = jd.clips(Watched(), np.arange(800) // 100)
    batch = jd.Loader(source, [ops.RandomFrames(2, 7)], batch_size=8)[0]
    assert (
        sorted(Watched.opened)
        == (batch["frame_index"] + 100 * batch["index"][:, None]).ravel().tolist()
    )


def test_all_frames_share_every_draw():
    photos = np.array([drawn(40, 50, n // 3) for n in range(24)])
    source = jd.clips(jd.ArraySource(photos, np.arange(24) // 3), np.arange(24) // 3)
    single = jd.ArraySource(photos[::3], np.arange(8))
    recipe = [
        ops.RandomResizedCrop(16),
        ops.RandomFlip(),
        ops.RandAugment(),
        ops.ColorJitter(0.4, 0.4, 0.4, 0.1),
        ops.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4)),
        ops.RandomErasing(0.9, value="random"),
    ]
    patches = [ops.ResizeToPatches(4, 20), ops.Patchify(4, 20), recipe[4]]
    for chain in [*recipe, ops.Mixup(), ops.CutMix()], [ops.Views(2), *recipe], patches:
        clips, images = (jd.Loader(s, chain, batch_size=8, geometry=True) for s in (source, single))
        batch, expected = clips[0], images[0]
        assert (batch["label"] == expected["label"]).all()
        assert clips.element_spec["image"].shape == batch["image"].shape
        for key in "image", "to_original":
            each = np.moveaxis(batch[key], 2 if chain[0] == ops.Views(2) else 1, 0)
            assert len(each) == 3 and (each == expected[key]).all()
        assert jd.show(batch, clips).width > jd.show(expected, images).width


def test_masks_and_boxes_follow_each_frame():
    frames, recipe = scenes(8), [ops.Resize((20, 24)), ops.RandomFlip(1)]
    loader = jd.Loader(jd.clips(frames, np.arange(8) // 2), recipe, batch_size=8)
    batch, expected = (
        loader.host_batches[0],
        jd.Loader(frames, recipe, batch_size=8).host_batches[0],
    )
    for key in "image", *frames.fields:
        assert np.array_equal(batch[key][:4].reshape(expected[key].shape), expected[key]), key
    assert jd.show(batch, loader).width


def test_clips_are_split_joined_and_given_fields():
    source = jd.with_fields(counting([3, 5, 7, 9]), speed=np.array([3, 5, 7, 9]))
    source = jd.concat([jd.subset(source, [3, 0]), source])
    batch = jd.Loader(source, [ops.UniformFrames(2)], batch_size=8)[0]
    assert (
        batch["speed"][:6].tolist()
        == (batch["frame_index"][:6, 1] + 1).tolist()
        == [9, 3, 3, 5, 7, 9]
    )
    assert batch["source"][:6].tolist() == [0, 0, 1, 1, 1, 1] and source[0]["speed"] == 9


def test_a_state_is_refused_for_other_windows():
    frames = jd.ArraySource(np.zeros((80, 2, 2), np.uint8))
    first, second = (
        jd.Loader(jd.clips(frames, np.arange(80) // 8, length=n, hop=8), batch_size=8)
        for n in (2, 3)
    )
    with pytest.raises(ValueError, match="data was"):
        iter(second).set_state(iter(first).get_state())


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_bad_frame_is_its_clips_error(tmp_path):
    frames, groups = in_folders(tmp_path)
    write(tmp_path / "c/10.jpg", "<html>")
    source = jd.clips(jd.FolderSource(tmp_path), groups, length=3, hop=3)
    with pytest.raises(jd.DataError, match=r"c/10\.jpg"):
        jd.clips(jd.FolderSource(tmp_path), groups)[2]
    source = jd.clips(jd.FolderSource(tmp_path), groups, length=3, hop=4)
    loaders = [jd.Loader(source, batch_size=8, on_error="skip", threads=n) for n in (1, 3)]
    assert digests(loaders[0]) == digests(loaders[1])
    assert loaders[0][0]["mask"].tolist() == [True] * 6 + [False] * 2 and len(frames) == 26


def test_frames_without_images():
    frames = jd.ArraySource(image_column=False, fields={"latent": noise(16, 5)})
    batch = jd.Loader(jd.clips(frames, np.arange(16) // 2), batch_size=8)[0]
    assert "image" not in batch and (batch["latent"] == noise(16, 5).reshape(8, 2, 5)).all()


def test_refusals(tmp_path):
    clips, images = counting([4, 4]), jd.ArraySource(noise(8, 2, 2, 3))
    cases = {
        "needs jd.clips": lambda: jd.Loader(images, [ops.CenterFrames(2)], batch_size=8),
        "must be the first": lambda: jd.Loader(
            clips, [ops.Views(2), ops.CenterFrames(2)], batch_size=8
        ),
        "the same frames": lambda: jd.Loader(
            clips, {"a": [ops.CenterFrames(2)], "b": [ops.RandomFrames(2)]}, batch_size=8
        ),
        "some parts have frames": lambda: jd.concat([clips, images]),
        "needs single frames": lambda: jd.clips(clips, [0, 0]),
        "no group has 5": lambda: jd.clips(images, np.arange(8) // 4, length=5),
        "one value for each": lambda: jd.clips(images, [0, 1]),
        "a pack holds single": lambda: jd.pack(clips, tmp_path / "pack"),
        "use a Loader": lambda: ops.Resize(2).map(clips[0]),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_parts_must_agree_on_which_fields_have_a_time_axis():
    frames, groups = jd.ArraySource(np.zeros((8, 2, 2, 3), np.uint8)), np.arange(8) // 4
    for_frames = jd.clips(jd.with_fields(frames, act=np.arange(8)), groups)
    for_clips = jd.with_fields(jd.clips(frames, groups), act=np.arange(2))
    with pytest.raises(ValueError, match="'act' has a value for each frame in only some"):
        jd.concat([for_frames, for_clips])


def test_a_state_notices_other_frames_than_the_first():
    def batches(later):
        images = np.full((256, 2, 2, 3), later, np.uint8)
        images[::4] = 0
        return iter(jd.Loader(jd.clips(jd.ArraySource(images), np.arange(256) // 4), batch_size=8))

    with pytest.raises(ValueError, match="other images"):
        batches(2).set_state(batches(1).get_state())
