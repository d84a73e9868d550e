"""Makes the benchmarks' datasets from any class-folder tree of photos."""

import itertools
import pathlib
import shutil

import av
import numpy as np
import shards
from PIL import Image, ImageFilter, ImageOps

import jaxdata as jd

VIDEO_FRAMES = 150


def _linked(files: list[pathlib.Path], count: int, folder: pathlib.Path) -> None:
    for number, file in zip(range(count), itertools.cycle(files)):
        link = folder / file.parent.name / f"{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)


def _mosaics(files: list[pathlib.Path], folder: pathlib.Path) -> list[pathlib.Path]:
    """12-megapixel photos, each of 64 samples at about their own size."""
    folder.mkdir(parents=True, exist_ok=True)
    samples = itertools.cycle(files)
    for number in range(16):
        mosaic = Image.new("RGB", (4000, 3000))
        for corner in itertools.product(range(0, 4000, 500), range(0, 3000, 375)):
            mosaic.paste(Image.open(next(samples)).convert("RGB").resize((500, 375)), corner)
        mosaic.save(folder / f"{number}.jpg", quality=90)
    return sorted(folder.iterdir())


def _masks(photos: pathlib.Path, folder: pathlib.Path) -> None:
    """Palette PNGs of a few smooth regions each, as VOC's are."""
    made = {}
    for link in sorted(photos.glob("*/*")):
        (file := folder / link.relative_to(photos).with_suffix(".png")).parent.mkdir(
            parents=True, exist_ok=True
        )
        if (first := made.setdefault(link.resolve(), file)) != file:
            file.symlink_to(first)
            continue
        photo = ImageOps.exif_transpose(Image.open(link)).convert("RGB")
        mask = photo.filter(ImageFilter.GaussianBlur(12)).quantize(4)
        mask.putpalette(bytes(range(256)) * 3)  # so that it is saved in 8 bits
        mask.save(file)


def _clips(files: list[pathlib.Path], data: pathlib.Path) -> None:
    """Slow zooms into photos at Kinetics' usual 340x256, as JPEG frames and in H.264."""
    for number, file in enumerate(files):
        photo = Image.open(file).convert("RGB").resize((510, 384))
        for form in "frames", "videos":
            (data / form / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (folder := data / f"frames/{number % 2}/{number}").mkdir(exist_ok=True)
        with av.open(str(data / f"videos/{number % 2}/{number}.mp4"), "w") as video:
            stream = video.add_stream("libx264", 30, width=340, height=256)
            for time in range(VIDEO_FRAMES):
                frame = photo.resize((340, 256), box=(time, time / 2, 510, 384 - time / 4))
                frame.save(folder / f"{time}.jpg", quality=90)
                video.mux(stream.encode(av.VideoFrame.from_image(frame)))
            video.mux(stream.encode())


def prepare(photos: pathlib.Path, work: pathlib.Path) -> pathlib.Path:
    data = work / "data"
    if not (data / "tiny.npz").exists():
        _make(photos, data)
    for form, write in shards.WRITERS.items():
        if not (folder := data / f"photos.{form}.shards").exists():
            write(jd.FolderSource(data / "photos"), folder)
    if not (folder := data / "photos.masks.png").exists():
        _masks(data / "photos", folder)
    if not (data / "videos").exists():
        _clips(sorted(photos.glob("*/*"))[:64], data)
    return data


def _make(photos: pathlib.Path, data: pathlib.Path) -> None:
    shutil.rmtree(data, ignore_errors=True)
    source = jd.FolderSource(photos)
    files = [pathlib.Path(source.path, name) for name in source.names[:: len(source) // 5000 or 1]]
    _linked(files, 10_000, data / "photos")
    _linked(_mosaics(files, data / "mosaics"), 512, data / "large")
    images = np.random.default_rng(0).integers(256, size=(50_000, 32, 32, 3), dtype=np.uint8)
    np.savez(data / "tiny.npz", images=images, labels=np.arange(50_000) % 10)
