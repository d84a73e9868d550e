"""Turns ImageNet, as it is downloaded, into `train/` and `val/` class folders."""

from __future__ import annotations

import io
import json
import os
import pathlib
import re
from collections.abc import Iterator, Sequence

import filelock
from rich.progress import Progress

from jaxdata.datasets import imagenet_labels as labels
from jaxdata.errors import DataError
from jaxdata.formats import tar_stream
from jaxdata.formats.tar_stream import ArchivedFile
from jaxdata.sources import file_names
from jaxdata.system import progress, storage
from jaxdata.system.places import is_clutter

_MARKER = ".prepared.json"
_OFFICIAL = re.compile(r"ILSVRC2012_(img_(train|val)\.tar|devkit.*)|LOC_val_solution\.csv")
_OTHER_TASK = re.compile(r"ILSVRC2012_devkit_t3")  # the dog breeds' devkit has the same file names


def prepare(
    inputs: Sequence[storage.PathLike],
    out: storage.PathLike,
    *,
    denylist: storage.PathLike | None = None,
    show_progress: bool = True,
) -> list[str]:
    """Writes `out/<split>/<class>/<image>`, and returns the splits that it holds.

    A split grows in a hidden folder, and gets its name only when all of it is there. Run again,
    this writes only what is missing.
    """
    paths = [part for path in inputs for part in _expand(pathlib.Path(path))]
    target = pathlib.Path(out)
    storage.refuse_inside(target, paths)
    denied = labels.read_denylist(pathlib.Path(denylist)) if denylist else []
    paths = [path for path in paths if not _OTHER_TASK.match(path.name)]
    label_paths = [p for p in paths if "devkit" in p.name.lower() or p.suffix == ".csv"]
    target.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(target / ".lock"), progress.bar(show=show_progress) as display:
        label_files = {
            name: member.read()
            for path in label_paths
            for member in _members(path, display)
            if labels.LABEL_FILE.fullmatch(name := member.name.rpartition("/")[2])
        }
        writer = _Writer(target, labels.validation_classes(label_files), denied)
        for path in paths:
            if path not in label_paths:
                writer.add_all(_members(path, display), path)
        return writer.finish()


def _expand(path: pathlib.Path) -> list[pathlib.Path]:
    """The inputs in a download folder, or else the path itself."""
    if not path.exists():
        raise DataError("there is no such file or folder", path)
    if not path.is_dir() or "devkit" in path.name.lower():
        return [path]
    found = sorted(child for child in path.iterdir() if _OFFICIAL.fullmatch(child.name))
    for top in (path, path.parent) if path.name == "ILSVRC" else (path,):
        if (images := top / "ILSVRC/Data/CLS-LOC").is_dir():
            extras = top / "LOC_val_solution.csv", top / "ILSVRC/devkit"
            return [images, *filter(pathlib.Path.exists, extras)]
    return found or [path]


def _members(path: pathlib.Path, display: Progress) -> Iterator[ArchivedFile]:
    """The files in an archive or a folder. Kaggle's table of labels is its own only member."""
    if path.suffix == ".csv":
        yield ArchivedFile("LOC_val_solution.csv", 0, path.read_bytes)
    elif path.is_dir():
        files = [os.path.join(top, name) for top, _, names in os.walk(path) for name in names]
        task = display.add_task(path.name, total=len(files), note="")
        for file in map(pathlib.Path, files):
            yield ArchivedFile(
                f"{path.name}/{file.relative_to(path)}", file.stat().st_size, file.read_bytes
            )
            display.advance(task)
    else:
        task = display.add_task(path.name, total=path.stat().st_size, note="")
        with path.open("rb") as stream:
            for member in tar_stream.members(stream, path):
                yield member
                display.update(task, completed=stream.tell())
        display.update(task, completed=path.stat().st_size)


class _Writer:
    """Writes the images among some members into each split's class folders."""

    def __init__(self, out: pathlib.Path, classes: dict[int, str], denied: list[int]) -> None:
        self._out, self._classes, self._denied = out, classes, set(denied)
        self._markers = {"train": "{}", "val": json.dumps({"denylist": denied})}
        self._unfinished: dict[str, pathlib.Path | None] = {}
        self._folders: set[pathlib.Path] = set()

    def add_all(self, members: Iterator[ArchivedFile], path: pathlib.Path) -> None:
        try:
            found = sum(map(self._add, members))
        except DataError as error:
            raise error.at(path) from None
        if not found:
            raise DataError("it holds no ImageNet archives, nor train/ or val/ class folders", path)

    def _add(self, member: ArchivedFile) -> bool:
        """Writes a member's images if they are wanted, and returns whether it is ImageNet's."""
        *folders, name = parts = [part for part in member.name.split("/") if part not in ("", ".")]
        if ".." in parts or member.name.startswith("/"):
            raise DataError(f"its entry {member.name!r} points outside the archive")
        if any(map(is_clutter, parts)):
            return False
        if name.endswith(".tar") and labels.WNID.fullmatch(wnid := name.removesuffix(".tar")):
            if self._folder("train") is not None:
                for image in tar_stream.members(io.BytesIO(member.read()), None):
                    self._add(image._replace(name=f"train/{wnid}/{image.name}"))
            return True
        splits = [file_names.split_name(folder) for folder in folders]
        numbered = labels.VALIDATION_IMAGE.fullmatch(name)
        depth = next((n for n, s in enumerate(splits[:-1]) if s in self._markers), None)
        if not file_names.is_image(name) or (depth is None and not numbered):
            return False
        if numbered and int(numbered[1]) in self._denied:
            return True
        if depth is not None:
            self._write(str(splits[depth]), parts[depth + 1 :], member)
        elif numbered and labels.WNID.fullmatch(wnid := self._classes.get(int(numbered[1]), "")):
            self._write("val", [wnid, name], member)
        else:
            raise DataError(f"{name} has no class. Add the devkit, or LOC_val_solution.csv")
        return True

    def _folder(self, split: str) -> pathlib.Path | None:
        """Where a split is being written, or None if an earlier run finished it."""
        if split not in self._unfinished:
            final, partial = self._out / split, self._out / f".{split}.partial"
            for folder in filter(pathlib.Path.exists, (final, partial)):
                marker = folder / _MARKER
                ours = marker.read_text() == self._markers[split] if marker.exists() else None
                if ours is False or (ours is None and folder == final):
                    raise DataError("it was not made by this command with this denylist", folder)
            self._unfinished[split] = None if final.exists() else partial
            if not final.exists():
                storage.write_text(partial / _MARKER, self._markers[split])
        return self._unfinished[split]

    def _write(self, split: str, parts: list[str], member: ArchivedFile) -> None:
        if (folder := self._folder(split)) is None:
            return
        file = folder.joinpath(*parts)
        if file.parent not in self._folders:
            file.parent.mkdir(parents=True, exist_ok=True)
            self._folders.add(file.parent)
        # A file that a kill cut short has the wrong size.
        if not (file.exists() and file.stat().st_size == member.size):
            file.write_bytes(member.read())

    def finish(self) -> list[str]:
        """Gives the splits their final names, and returns those."""
        if not self._unfinished:
            raise DataError("the inputs hold no images")
        for split, folder in sorted(self._unfinished.items(), reverse=True):
            if folder is not None:
                folder.rename(self._out / split)
        return sorted(self._unfinished)
