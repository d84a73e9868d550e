"""Each class's precision and recall, and the confusion matrix, as JSON and as a picture."""

from __future__ import annotations

import json
import pathlib
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from jaxdata.drawing import png
from jaxdata.drawing.matrix import draw_confusion
from jaxdata.fields.label import Labels
from jaxdata.keys import Integers
from jaxdata.system import storage
from jaxdata.system.outputs import DataPaths, Output

_MAX_MATRIX_CLASSES = 2000
_MARK = b'{"eval_accuracy": '


def outputs(path: storage.PathLike, data: DataPaths) -> tuple[Output, Output]:
    """The report's two files: the JSON at `path`, and the picture beside it."""
    if (file := pathlib.Path(path)).suffix.lower() != ".json":
        raise ValueError(f"a report's name must end with .json, not as {path} does")
    return Output(path, _MARK, data), Output(
        file.with_suffix(".png"), png.MARK, data, is_named=False
    )


def single_labels(labels: Labels | None) -> Integers:
    assert labels is not None
    rows = labels.reshape(len(labels), -1)
    is_vector = rows.dtype.kind == "f"
    if ((rows > 0 if is_vector else rows >= 0).sum(axis=1) != 1).any():
        raise ValueError("a report needs exactly one label for each image")
    single: Integers = (rows.argmax(axis=1) if is_vector else rows.max(axis=1)).astype(np.int64)
    return single


def write(
    files: tuple[Output, Output],
    scores: Mapping[str, float],
    classes: Sequence[str],
    true: Integers,
    predicted: Integers,
) -> None:
    (file, picture), count = files, len(classes)
    hits = true[true == predicted]
    tallies = (np.bincount(own, minlength=count).tolist() for own in (true, predicted, hits))
    rows = [
        {
            "class": name,
            "examples": examples,
            "precision": right / chosen if chosen else None,
            "recall": right / examples if examples else None,
        }
        for name, examples, chosen, right in zip(classes, *tallies, strict=True)
    ]
    matrix = None
    if count > _MAX_MATRIX_CLASSES:
        warnings.warn(
            f"there is no confusion matrix past {_MAX_MATRIX_CLASSES:,} classes", stacklevel=2
        )
        if picture.is_ours():  # an earlier report drew it
            picture.path.unlink()
    else:
        matrix = np.bincount(true * count + predicted, minlength=count**2).reshape(count, count)
        png.save(draw_confusion(matrix, classes), picture)
    content = {**scores, "classes": rows, "confusion": None if matrix is None else matrix.tolist()}
    with file.open() as stream:
        stream.write(json.dumps(content).encode() + b"\n")
