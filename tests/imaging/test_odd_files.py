"""Good files that look bad, and bad files that look good."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import by_pillow, digests, drawn, encoded, mean_error, noise, write
from PIL import Image, ImageOps, PngImagePlugin

import jaxdata as jd
from jaxdata import cli, ops
from jaxdata.imaging.decode import open_image

IMAGE = drawn(37, 53)


def read(data, color="rgb"):
    return open_image(data, color).pixels()


def with_segment(marker, content, before=b"\xff\xdb"):
    segment = bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content
    return encoded(IMAGE).replace(before, segment + before, 1)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif.tobytes()


def report(capsys, *command):
    cli.main([*map(str, command), "--json"])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "data",
    [
        encoded(IMAGE).replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1),
        with_segment(0xE2, b"ICC_PROFILE\0\1\2" + bytes(40)),
        with_segment(0xE1, b"Exif\0\0" + turned()),
        with_segment(0xE1, b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="6"/>'),
        encoded(IMAGE).replace(b"JFIF\0\1", b"JFIF\0\3", 1),
    ],
    ids=["stray bytes", "half a profile", "doubled Exif", "XMP", "JFIF 3"],
)
def test_a_jpeg_with_an_odd_header_is_read_as_pillow_reads_it(tmp_path, data):
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    source = jd.FolderSource(write(tmp_path / "a/x.jpg", data).parent.parent)
    np.testing.assert_array_equal(source[0]["image"], expected)
    np.testing.assert_array_equal(jd.Loader(source, batch_size=8)[0]["image"][0], expected)


@pytest.mark.parametrize(
    "name",
    [
        *("bytes-between-jpeg-segments", "jpeg-410-subsampling", "jpeg-incomplete-icc"),
        *("grey-lossless-jpeg", "large-lossless-jpeg", "doubled-exif-prefix"),
    ],
)
def test_reported_jpegs(real_data, name):
    source = jd.FolderSource(real_data / "reported" / name)
    expected = ImageOps.exif_transpose(Image.open(source.locate(0))).convert("RGB")
    assert mean_error(source[0]["image"], expected) < 0.1
    small = jd.Loader(source, [ops.Resize((9, 9))], batch_size=8)[0]["image"][0]
    assert mean_error(small, expected.resize((9, 9), Image.BILINEAR)) < 1.5


def test_huge_or_broken_metadata_does_not_hide_the_pixels():
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "x" * (3 << 20), zip=True)
    for options in ({"pnginfo": text}, {"exif": b"Exif\0\0broken"}):
        np.testing.assert_array_equal(read(encoded(IMAGE, "PNG", **options)), IMAGE)


def test_reported_metadata_and_depths(real_data, monkeypatch, capsys):
    reported = real_data / "reported"
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 1 << 30)
    files = [reported / "png-large-text/a/x.png", reported / "unreadable-exif/PNG/a/x.jpg"]
    expected = [by_pillow(file) for file in files]
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 1 << 20)
    for file, pixels in zip(files, expected, strict=True):
        np.testing.assert_array_equal(read(file.read_bytes()), pixels)
    tiff = reported / "12-bit-tiff/a/x.tif"
    shown = np.asarray(Image.open(tiff)) * (255 / 4095)
    assert mean_error(read(tiff.read_bytes(), "gray")[..., 0], shown) <= 0.5
    for name, cause in [("only-in-alpha", "alpha"), ("12-bits-in-16", "of its 16 bits")]:
        assert cause in report(capsys, "check", reported / name / "d")["blank"][0]["cause"]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_in_which_zero_is_white(dtype):
    levels = np.array([[0, np.iinfo(dtype).max]], dtype)
    tifffile.imwrite(stream := io.BytesIO(), levels, photometric="miniswhite")
    assert read(stream.getvalue(), "gray").ravel().tolist() == [255, 0]


def test_no_png_with_a_zeroed_tail_or_a_changed_byte_loads():
    for seed in range(300):
        data = encoded(drawn(32, 32, seed), "PNG")
        place = np.random.default_rng(seed).integers(45, len(data) - 20)
        flipped = data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]
        for damaged in (data[:place].ljust(len(data), b"\0"), flipped):
            with pytest.raises(jd.DataError):
                read(damaged)


def test_a_bad_checksum_on_a_pngs_comment_does_not_refuse_its_pixels():
    data, chunk = encoded(IMAGE, "PNG"), b"tEXtnote\0hello"
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk) ^ 1)
    np.testing.assert_array_equal(read(data[:-12] + chunk + data[-12:]), by_pillow(data))


def test_check_flags_damaged_and_blank_images_and_info_shows_what_is_dropped(tmp_path, capsys):
    cmyk = encoded(Image.fromarray(drawn(200, 200)).convert("CMYK"))
    write(tmp_path / "a/sound.jpg", cmyk)
    write(tmp_path / "a/damaged.jpg", cmyk[:3000] + cmyk[5000:])
    write(tmp_path / "a/ink.png", encoded(np.dstack([0 * IMAGE, IMAGE[..., 0]]), "PNG"))
    write(tmp_path / "a/deep.png", encoded(IMAGE[..., 0].astype(np.uint16) * 16, "PNG"))
    frames = {"save_all": True, "append_images": [Image.fromarray(~IMAGE)]}
    write(tmp_path / "a/film.gif", encoded(IMAGE, "GIF", **frames))
    checked = report(capsys, "check", tmp_path)
    assert [fault["path"].rpartition("/")[2] for fault in checked["bad"]] == ["damaged.jpg"]
    deep, ink = (fault["cause"] for fault in checked["blank"])
    assert "12 of its 16 bits" in deep and "alpha" in ink
    (summary,) = report(capsys, "info", tmp_path).values()
    assert summary["bits"] == {"8": 4, "16": 1}
    assert (summary["with_alpha"], summary["with_more_frames"]) == (1, 1)


@pytest.mark.filterwarnings("ignore:.*skipp")
def test_a_damaged_jpeg_is_the_same_for_every_crop(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(64):
        data = bytearray(encoded(noise(96, 96, 3, seed=number), restart_marker_rows=number % 2))
        if number % 3 == 0:
            place = rng.integers(700, len(data) - 9)
            data[place : place + 2] = 0xFF, [0xC4, 0xC0, 0xD8, 0xDA, 0x42, 0xD3][number // 3 % 6]
        write(tmp_path / f"a/{number}.jpg", bytes(data))

    def batches(**options):
        source, steps = jd.FolderSource(tmp_path, **options), [ops.RandomCrop(16)]
        return list(jd.Loader(source, steps, batch_size=64, epochs=6, on_error="skip"))

    plain = batches()
    assert len({str(batch["mask"].tolist()) for batch in plain}) == 1
    assert digests(plain) == digests(batches(cache="pixels"))
