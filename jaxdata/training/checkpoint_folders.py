"""Which folders under `checkpoints/` a run may remove, and where it puts the others.

While it writes or removes a checkpoint, a marker beside that folder says so. Only a marked folder,
or a checkpoint that two later ones have outdated, is ever removed.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import pathlib
import shutil
from collections.abc import Iterator

_KEPT = 2
_FILES = ("commit_success.txt", "_CHECKPOINT_METADATA")
_ITEMS = ("checksums", "iterator", "state")


def latest_first(workdir: pathlib.Path) -> list[pathlib.Path]:
    """The checkpoint folders, whole or not, from the highest step down."""
    numbered = (f for f in workdir.glob("checkpoints/[0-9]*") if f.name.isdecimal())
    found = (f for f in numbered if any((f / name).exists() for name in (*_FILES, *_ITEMS)))
    return sorted(found, key=lambda folder: -int(folder.name))


def _marker(folder: pathlib.Path) -> pathlib.Path:
    return folder.with_name(f".{folder.name}.unfinished")


def is_unfinished(folder: pathlib.Path) -> bool:
    """Whether writing or removing this checkpoint was interrupted.

    A marker alone does not show that: a copy of a work directory may have caught the marker, and
    later the whole checkpoint.
    """
    return _marker(folder).exists() and not (folder / _FILES[0]).exists()


@contextlib.contextmanager
def writing(workdir: pathlib.Path, step: int) -> Iterator[pathlib.Path]:
    """Yields the path for a new checkpoint. What is written there is removed if the block fails."""
    folder = workdir / "checkpoints" / str(step)
    folder.parent.mkdir(exist_ok=True)
    _make_way(folder)
    _marker(folder).touch()
    try:
        yield folder
    except Exception:
        with contextlib.suppress(OSError):
            _remove(folder)
        raise
    _marker(folder).unlink()


def clear_after(workdir: pathlib.Path, step: int) -> None:
    """Removes unfinished checkpoints, and sets aside those after `step`, where a run resumes."""
    for marker in list(workdir.glob("checkpoints/.[0-9]*.unfinished")):
        folder = marker.with_name(marker.name.split(".")[1])
        if folder.name != str(step) and is_unfinished(folder):
            _remove(folder)
        marker.unlink(missing_ok=True)
    for folder in latest_first(workdir):
        if int(folder.name) > step:
            _make_way(folder)


def remove_outdated(workdir: pathlib.Path, step: int) -> None:
    own = [f for f in latest_first(workdir) if int(f.name) <= step and _is_of_its_step(f)]
    for folder in own[_KEPT:]:
        _remove(folder)


def _is_of_its_step(folder: pathlib.Path) -> bool:
    """Whether `folder` is the checkpoint of the step in its name, and not a link or a copy."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        step = json.loads((folder / "iterator/metadata").read_bytes())["step"]
        return str(step) == folder.name and not folder.is_symlink()
    return False


def _remove(folder: pathlib.Path) -> None:
    """Removes a checkpoint's own files. Whatever else the user has put in its folder stays."""
    _marker(folder).touch()
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)
    for item in filter(pathlib.Path.exists, (folder / name for name in _ITEMS)):
        shutil.rmtree(item)
    with contextlib.suppress(OSError):
        folder.rmdir()
    _marker(folder).unlink()


def _make_way(folder: pathlib.Path) -> None:
    """Moves `folder` to a `set-aside` name, file by file, since buckets cannot rename folders."""
    if is_unfinished(folder):
        _remove(folder)
    if not os.path.lexists(folder):
        return
    names = (folder.with_name(f"set-aside-{folder.name}-{n}") for n in itertools.count(1))
    aside = next(name for name in names if not os.path.lexists(name))
    inside = sorted(folder.rglob("*"), reverse=True) if _is_folder(folder) else []
    for path in [*inside, folder]:
        if _is_folder(path):
            path.rmdir()
        else:
            (target := aside / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)


def _is_folder(path: pathlib.Path) -> bool:
    return path.is_dir() and not path.is_symlink()
