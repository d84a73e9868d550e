import http.server
import json
import pickle
import shutil
import subprocess
import threading
import tracemalloc

import av
import numpy as np
import pytest
from helpers import digests, mean_error, write
from stores import gs_store, s3_store
from videos import in_sequence, number_of, numbered, video_tree, write_video

import jaxdata as jd
from jaxdata import ops
from jaxdata.cli import main
from jaxdata.imaging.video import decoding
from jaxdata.sources.frames import open_frames

B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
HEVC = {"x265-params": "log-level=none:keyint=12:open-gop=1:bframes=4:b-adapt=0"}
KINDS = {
    "B-frames": ("a.mp4", {"options": B_FRAMES}),
    "open GOPs": ("a.mkv", {"options": {"x264-params": "bframes=3:b-adapt=0:open-gop=1"}}),
    "intra refresh": ("a.mp4", {"options": {"x264-params": "intra-refresh=1:keyint=12"}}),
    "an edit list": ("a.mp4", {"options": B_FRAMES, "times": np.arange(-5, 55) * 4}),
    "a variable rate": ("a.mov", {"times": (np.arange(60) % 7 * 5 + 1).cumsum()}),
    "a late start": ("a.mkv", {"times": 90_000 + 4 * np.arange(60)}),
    "fragments": ("a.mp4", {"options": B_FRAMES, "movflags": "frag_keyframe+empty_moov"}),
    "HEVC": ("a.mp4", {"codec": "libx265", "options": HEVC}),
    "VP8": ("a.webm", {"codec": "libvpx", "options": {"auto-alt-ref": "1", "lag-in-frames": "9"}}),
    "VP9, live": ("a.webm", {"codec": "libvpx-vp9", "live": "1"}),
    "Xvid": ("a.avi", {"codec": "mpeg4"}),
    "Xvid with B-frames": ("a.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
    "H.264 in AVI": ("a.avi", {"options": B_FRAMES}),
    "MJPEG": ("a.avi", {"codec": "mjpeg"}),
}


@pytest.fixture(scope="module")
def actions(tmp_path_factory):
    return video_tree(tmp_path_factory.mktemp("actions"))


def frames_of(source, numbers):
    found = dict(open_frames(source, 0, np.array(numbers)))
    return np.array([found[place][0].pixels() for place in range(len(numbers))])


def assert_seeks_are_exact(file):
    expected, source, rng = in_sequence(file), jd.VideoSource([file]), np.random.default_rng(0)
    assert np.array_equal(source[0]["image"], expected)
    singles = rng.permutation(len(expected))[:60, None]
    for numbers in [*singles, *rng.integers(len(expected), size=(8, 5))]:
        assert np.array_equal(frames_of(source, numbers), expected[numbers]), numbers
    return expected


@pytest.mark.parametrize("kind", KINDS)
def test_any_frame_is_that_of_a_decode_from_the_start(tmp_path, kind):
    name, options = KINDS[kind]
    frames = assert_seeks_are_exact(write_video(tmp_path / name, **options))
    assert number_of(frames).tolist() == list(range(5 * (kind == "an edit list"), 60))


def test_real_files(real_data):
    files = [file for file in (real_data / "videos").iterdir() if file.name != "LICENSE"]
    assert len([assert_seeks_are_exact(file) for file in files]) >= 6


def test_real_files_look_as_the_ffmpeg_command_shows_them(real_data):
    if not shutil.which("ffmpeg"):
        pytest.skip("install ffmpeg")
    for file in (real_data / "videos").glob("*.*"):
        command = ["ffmpeg", "-v", "error", "-i", file, "-map", "0:v:0", "-vsync", "0"]
        raw = subprocess.check_output([*command, "-pix_fmt", "rgb24", "-f", "rawvideo", "-"])
        frames = jd.load(file)[0]["image"]
        assert mean_error(frames, np.frombuffer(raw, np.uint8).reshape(frames.shape)) < 1.5, file


@pytest.mark.parametrize("kind", ["B-frames", "open GOPs", "HEVC", "Xvid", "an edit list"])
def test_a_late_frame_is_decoded_from_its_keyframe(tmp_path, monkeypatch, kind):
    source = jd.VideoSource([write_video(tmp_path / KINDS[kind][0], **KINDS[kind][1])])
    source.sizes()
    packets, decoded = [], decoding._decoded
    monkeypatch.setattr(decoding, "scan", None)  # its timestamps are in the cache
    monkeypatch.setattr(decoding, "_decoded", lambda *own: packets.append(1) or decoded(*own))
    for number in range(30, 55):
        packets.clear()
        frames_of(source, [number])
        assert len(packets) < (36 if kind == "open GOPs" else 20)


@pytest.mark.parametrize("color_range", [1, 2])
def test_the_colour_matrix_and_range_are_honoured(tmp_path, color_range):
    tags = {"colorspace": 1, "color_range": color_range}
    file = write_video(tmp_path / "a.mp4", 2, options={"qp": "0"}, tags=tags)
    both = np.array([jd.load(file)[0]["image"][1], numbered(1)])[:, 8:]
    assert mean_error(*both.reshape(2, 5, 8, 10, 8, 3).mean(axis=(2, 4))) < 2  # without the grain


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_is_honoured(tmp_path, degrees, mirrored):
    file = write_video(tmp_path / "a.mov", 2, rotation=(degrees, mirrored))
    stored = jd.load(file, exif=False)[0]["image"]
    expected = np.rot90(stored, degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert stored.shape == (2, 48, 80, 3) and np.array_equal(jd.load(file)[0]["image"], expected)
    assert jd.load(file).sizes().tolist() == [list(expected.shape[1:3])]


@pytest.mark.parametrize("kind", ["B-frames", "fragments", "open GOPs", "VP9, live", "Xvid"])
def test_a_cut_or_zeroed_video_is_an_error(tmp_path, kind):
    name, options = KINDS[kind]
    options = {"movflags": "faststart", **options} if name == "a.mp4" else options
    data = write_video(tmp_path / name, **options).read_bytes()
    start, end = 6 * len(data) // 10, 8 * len(data) // 10
    zeroed = data[:start] + bytes(end - start) + data[end:]
    for number, bad in enumerate([b"", b"<html>" * 9, data[:start], data[:end], zeroed]):
        with pytest.raises(jd.DataError, match=f"{number}{name}"):
            jd.VideoSource([write(tmp_path / f"{number}{name}", bad)])[0]


@pytest.mark.parametrize(("kind", "header"), [("fragments", b"moof"), ("MJPEG", b"00dc")])
def test_frames_whose_headers_are_lost_are_missed(tmp_path, kind, header):
    data = (file := write_video(tmp_path / KINDS[kind][0], **KINDS[kind][1])).read_bytes()
    at = data.index(header, len(data) // 2) - 4
    with pytest.raises(jd.DataError, match="cut short or damaged"):
        jd.load([write(file, data[:at] + bytes(16) + data[at + 16 :])])[0]


BY_FFMPEG = {
    "joined cuts": [
        "-f lavfi -i sine=d=2 -i in.mp4 -c:v libx264 -g 12 a.mp4",
        "-ss 0.7 -i a.mp4 -t 0.8 -c copy cut.mp4",
        "-f concat -i list.txt -c copy out.mp4",
    ],
    "a palette": ["-i in.mp4 -c:v rawvideo -pix_fmt pal8 out.avi"],
    "written as to a pipe": ["-i in.mp4 -seekable 0 out.avi"],
}


@pytest.mark.parametrize("commands", BY_FFMPEG.values(), ids=BY_FFMPEG)
def test_files_from_the_ffmpeg_command(tmp_path, commands):
    if not shutil.which("ffmpeg"):
        pytest.skip("install ffmpeg")
    write_video(tmp_path / "in.mp4")
    write(tmp_path / "list.txt", "file cut.mp4\nfile cut.mp4\n")
    for command in commands:
        subprocess.run(["ffmpeg", "-v", "error", *command.split()], cwd=tmp_path, check=True)
    assert len(set(number_of(assert_seeks_are_exact(next(tmp_path.glob("out.*")))))) > 15


def test_metadata_need_not_be_utf_8(tmp_path):
    write_video(file := tmp_path / "a.avi", 4, "mjpeg")
    expected, data = in_sequence(file), file.read_bytes()
    assert b"Lavf" in data  # the encoder's name
    file.write_bytes(data.replace(b"Lavf", b"L\xe4vf"))
    assert mean_error(jd.VideoSource([file])[0]["image"], expected) < 1


def test_a_file_that_names_others_opens_none(tmp_path):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    write_video(tmp_path / "real.mp4")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/real.mp4"
        for target in address, tmp_path / "real.mp4", "real.mp4":
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for text in playlist, f"ffconcat version 1.0\nfile {target}\n":
                with pytest.raises(jd.DataError, match="no MP4"):
                    jd.VideoSource([write(tmp_path / "list.mp4", text)])[0]
        server.shutdown()
    assert not asked


def test_limits(tmp_path, monkeypatch):
    file = write_video(tmp_path / "a.mp4")
    limits = {"MAX_FRAMES": 59, "MAX_PIXELS": 999}
    for name, limit in limits.items():
        with monkeypatch.context() as patch, pytest.raises(jd.DataError, match=f"limit of {limit}"):
            patch.setattr(decoding, name, limit)
            jd.load(file)[0]
    monkeypatch.setattr("jaxdata.sources.frames.MAX_WHOLE_BYTES", 9999)
    with pytest.raises(jd.DataError, match="UniformFrames"):
        jd.load(file)[0]
    with av.open(str(tmp_path / "sound.mkv"), "w") as container:
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        samples.sample_rate = 8000
        container.mux(container.add_stream("pcm_s16le", 8000, layout="mono").encode(samples))
    with pytest.raises(jd.DataError, match="no video"):
        jd.load(tmp_path / "sound.mkv")[0]


def test_memory_follows_the_clip(tmp_path):
    peaks = []
    for count in 100, 1000:
        source = jd.load(write_video(tmp_path / f"{count}.mp4", count))
        batches = jd.Loader(source, [ops.UniformFrames(8)], batch_size=8).host_batches
        batches[0]
        tracemalloc.start()
        assert number_of(batches[0]["image"])[0, -1] == count - 1
        peaks.append(
            tracemalloc.get_traced_memory()[1] - (tmp_path / f"{count}.mp4").stat().st_size
        )
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 100_000


def test_a_loader_gives_the_frames_that_it_names(actions):
    source = jd.load(actions)
    assert (source.format, source.classes, len(source)) == ("video", ["run", "walk"], 10)
    for batch in jd.Loader(source, [ops.RandomFrames(4, 3)], batch_size=8, shuffle=True, epochs=2):
        assert (number_of(batch["image"]) == batch["frame_index"]).all()
        assert (batch["label"] == source.labels[batch["index"]])[batch["mask"]].all()
    with pytest.raises(ValueError, match="start the ops with RandomFrames"):
        jd.Loader(source, batch_size=8)
    assert np.array_equal(pickle.loads(pickle.dumps(source))[3]["image"], source[3]["image"])


def test_lists_splits_and_fields(actions, tmp_path):
    shutil.copytree(actions, tmp_path / "all/train")
    shutil.copytree(actions / "walk", tmp_path / "all/val/walk")
    assert set(jd.load(tmp_path / "all", split="val").labels) == {1}
    assert jd.load(actions / "run").labels is None
    table = write(
        tmp_path / "all/a.csv", "video,label,text\nval/walk/1.mp4,b,hi\ntrain/run/0.mkv,a,"
    )
    for source in jd.load(table, fields=["text"]), jd.VideoSource(table, fields=["text"]):
        size = ops.Apply(len, input="text", output="size")
        batch = jd.Loader(source, [ops.CenterFrames(2), size], batch_size=8).host_batches[0]
        assert batch["label"][:2].tolist() == [1, 0] and batch["size"][:2].tolist() == [2, 0]
        assert batch["frame_index"][:2].tolist() == [[3, 4], [1, 2]]
    for file in (tmp_path / "all/val/walk").iterdir():
        write(file.with_suffix(".txt"), file.stem)
    assert jd.load(tmp_path / "all/val", fields=["txt"])[1]["txt"] == "3"

    write(tmp_path / "all/train/trainlist01.txt", "run/0.mkv 1\n")
    write(tmp_path / "all/train/testlist01.txt", "walk/1.mp4\n")
    with pytest.raises(jd.DataError, match=r'trainlist01.*format="video"'):
        jd.load(tmp_path / "all/train")
    assert len(jd.load(tmp_path / "all/train", format="video")) == 10


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_bad_video_is_skipped_and_a_changed_one_is_not(actions, tmp_path):
    shutil.copytree(actions, root := tmp_path / "videos")
    write(root / "run/2.mp4", (root / "run/2.mp4").read_bytes()[:999])
    recipe, options = [ops.RandomFrames(2)], {"batch_size": 8, "on_error": "skip", "epochs": 1}
    loader = jd.Loader(jd.load(root), recipe, **options)
    assert digests(loader) == digests(jd.Loader(jd.load(root), recipe, **options, threads=1))
    assert loader[0]["mask"].tolist() == [True, False] + [True] * 6
    write_video(root / "run/4.mp4", 7)
    with pytest.raises(OSError, match="changed or removed"):
        loader[0]
    (root / "run/4.mp4").unlink()
    with pytest.raises(OSError, match="changed or removed"):
        loader[0]


def test_a_video_that_is_replaced_by_one_of_the_same_size_and_times_is_noticed(tmp_path):
    data = (file := write_video(tmp_path / "a.avi", 3, codec="rawvideo")).read_bytes()
    first = (source := jd.load(file))[0]["image"]
    write(file, data)
    assert np.array_equal(source[0]["image"], first)
    at = len(data) // 2 + 2000
    write(file, data[:at] + bytes(50) + data[at + 50 :])
    assert not np.array_equal(jd.load(file)[0]["image"], first)
    with pytest.raises(OSError, match="changed or removed"):
        source[0]


@pytest.mark.parametrize("store", [s3_store, gs_store], ids=["s3", "gs"])
def test_a_video_in_a_bucket_is_the_one_that_was_listed(actions, store):
    with store() as bucket:
        bucket.upload(actions, "actions")
        source = jd.load(f"{bucket.url}/actions")
        assert np.array_equal(source[1]["image"], jd.load(actions)[1]["image"])
        bucket.put("actions/run/4.mp4", (actions / "run/2.mp4").read_bytes())
        with pytest.raises(OSError, match="changed or removed"):
            source[2]


def test_videos_in_a_zip(actions, tmp_path):
    source = jd.load(shutil.make_archive(tmp_path / "videos", "zip", actions))
    assert np.array_equal(source[7]["image"], jd.load(actions)[7]["image"])


def test_cache_is_refused(actions, tmp_path):
    file = actions / "walk/1.mp4"
    for path in actions, file, write(tmp_path / "list.txt", f"{file} 0\n"):
        with pytest.raises(ValueError, match="does not apply to videos"):
            jd.load(path, cache="bytes")


BESIDE_SPLITS = {
    "a folder of annotations": {"annotations/all.json": '{"0.mp4": [1, 2], "1.mp4": [0, 2]}'},
    "a file for each video": {f"notes/{number}.json": "{}" for number in range(3)},
    "a table": {"scores.csv": "video,score\n0.mp4,1\n1.mp4,2\n"},
    "a second training split": {"train_extra/run/3.mp4": ""},
}


@pytest.mark.parametrize("files", BESIDE_SPLITS.values(), ids=BESIDE_SPLITS)
def test_what_lies_beside_the_splits_is_accounted_for(tmp_path, files):
    for name in "train/run/0.mp4", "train/walk/1.mp4", "val/run/2.mp4", "docs/README.txt":
        write(tmp_path / name, "Some text")
    assert len(jd.load(tmp_path)) == 2
    for name, text in files.items():
        write(tmp_path / name, text)
    with pytest.raises(jd.DataError, match=f'{min(files).partition("/")[0]}.*format="video"'):
        jd.load(tmp_path)
    assert jd.load(tmp_path, format="video").classes == ["run", "walk"]


def test_commands(actions, tmp_path, capsys):
    assert main(["info", str(actions), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["train"]["frames"] == {
        "min": 5, "median": 23, "max": 41
    }  # fmt: skip
    assert main(["preview", str(actions), "--out", str(tmp_path / "a.png")]) == 0
    assert main(["stats", str(actions)]) == main(["check", str(actions)]) == 0
    assert main(["pack", str(actions), str(tmp_path / "pack")]) == 1
    assert "a pack holds single images" in capsys.readouterr().err
    np.testing.assert_allclose(jd.stats(jd.load(actions))[0], numbered(9).mean((0, 1)) / 255, 0.1)

    data = write_video(tmp_path / "bad/a/0.mp4", movflags="faststart").read_bytes()
    write(tmp_path / "bad/a/0.mp4", data[:-500] + bytes(500))
    assert main(["check", str(tmp_path / "bad")]) == 1 and "0.mp4" in capsys.readouterr().out
