"""A look into a tree: enough of its folders to tell its format, and few enough to be quick."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Iterator

from jaxdata.formats.splits import Folder
from jaxdata.sources.file_names import is_image, named_in, says_annotations, says_images
from jaxdata.system.places import Place

_DEEPEST, _MOST_FOLDERS = 5, 48
_PLAIN_SIBLINGS = 3  # folders that are listed besides those named for splits, images or labels


class Survey:
    """The listings of some of a tree's folders, by their paths from its root.

    Attributes:
        top: The root's own listing.
    """

    def __init__(self, top: Folder) -> None:
        self.top, self.root = top, top.place

    @functools.cached_property
    def folders(self) -> dict[str, Folder]:
        """The folders that are worth a look, the shallowest first."""
        found, waiting = {"": self.top}, _worth_a_look("", self.top)
        while waiting and len(found) < _MOST_FOLDERS:
            path = waiting.pop(0)
            found[path] = folder = Folder.at(self.root / path)
            waiting += _worth_a_look(path, folder) if path.count("/") < _DEEPEST else ()
        return found

    @functools.cached_property
    def _other_files(self) -> dict[str, list[str]]:
        return {p: [n for n in f.files if not is_image(n)] for p, f in self.folders.items()}

    def files(self, *suffixes: str) -> Iterator[list[str]]:
        """The files with these endings, as a list for each folder. Images are never among them."""
        for path, names in self._other_files.items():
            if own := [posixpath.join(path, n) for n in names if n.lower().endswith(suffixes)]:
                yield own

    @functools.cached_property
    def image_folders(self) -> list[str]:
        others = self._other_files
        return [p for p, folder in self.folders.items() if len(folder.files) > len(others[p])]

    def place(self, path: str) -> Place:
        return self.root / path if path else self.root


def _worth_a_look(path: str, folder: Folder) -> list[str]:
    names = folder.folders[:_MOST_FOLDERS]
    telling = [n for n in names if named_in(n) or says_annotations(n) or says_images(n)]
    plain = [name for name in names if name not in telling][:_PLAIN_SIBLINGS]
    return [posixpath.join(path, name) for name in telling + plain]
