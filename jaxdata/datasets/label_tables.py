"""A table of labels that lies beside or among a folder's images."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.sources import file_names
from jaxdata.sources.base import Source
from jaxdata.sources.formats.folder import metadata
from jaxdata.sources.formats.lists import text
from jaxdata.sources.formats.lists.finder import MissingFileError
from jaxdata.sources.formats.lists.records import Wanted, names_an_image
from jaxdata.sources.formats.lists.source import ListSource
from jaxdata.sources.formats.lists.table import Table
from jaxdata.sources.labels import Labels, checked_labels

_MOST_TABLES = 20  # more are notes on each image, such as captions or boxes


def open_list(file: str, roots: Sequence[str], **options: Any) -> ListSource:
    """The list, under the first of `roots` that has its images."""
    errors = []
    for root in roots:
        try:
            return ListSource(file, **{"root": root, **options})
        except MissingFileError as error:
            errors.append(error)
    raise max(errors, key=lambda error: error.row)


def find(folder: str, files: list[str]) -> list[str]:
    """Those of its files that may say something about each image."""
    tables = [f for f in files if file_names.is_list(f) or f.lower() == "metadata.jsonl"]
    if len(tables) > _MOST_TABLES:
        tables = [name for name in tables if not name.lower().endswith(".txt")][:_MOST_TABLES]
    return [f"{folder}/{name}" for name in tables if _is_about_images(f"{folder}/{name}", name)]


def _is_about_images(file: str, name: str) -> bool:
    if re.search(r"label|annot|\.(csv|tsv|jsonl)$", name, re.IGNORECASE):
        return True
    with contextlib.suppress(DataError):
        lines = [line for line in text.first_lines(file, 20) if line.strip()]
        return 2 * sum(map(names_an_image, lines)) > len(lines)
    return False


def read(
    file: str, images: Source, roots: Sequence[str], classes: list[str] | None
) -> tuple[Labels, list[str]]:
    """The labels of `images`, in their order. Raises where the file leaves any doubt."""
    names = list(images.names or ())
    if file.lower().endswith(".jsonl"):
        labels, classes = metadata.read_labels(file, names, classes)
        return checked_labels(labels, len(names), classes, file)
    table = Table(file, Wanted(), classes or ())
    if table.is_label_guessed and table.has_header:
        raise DataError("none of its columns is titled as labels are", file)
    listed = open_list(file, roots, classes=classes)
    assert listed.labels is not None and listed.classes is not None
    inner = listed.path.removeprefix(str(images.path)).lstrip("/")
    rows = {f"{inner}/{name}".lstrip("/"): row for row, name in enumerate(listed.names)}
    if len(listed) != len(names) or rows.keys() != set(names):
        raise DataError(f"its {len(listed)} rows are not one for each of {len(names)} images", file)
    order = np.array([rows[name] for name in names])
    return checked_labels(listed.labels[order], len(names), listed.classes, file)
