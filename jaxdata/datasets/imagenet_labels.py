"""The classes of ImageNet's validation images, from the devkit or from Kaggle's table."""

from __future__ import annotations

import csv
import io
import pathlib
import re

from jaxdata.errors import DataError
from jaxdata.system.texts import decode_text

WNID = re.compile(r"n\d{8}")
VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_(\d+)(?:\.JPEG)?", re.IGNORECASE)
LABEL_FILE = re.compile(
    r"meta\.mat|map_clsloc\.txt|.*validation_ground_truth\.txt|LOC_val_solution\.csv"
)


def validation_classes(files: dict[str, bytes]) -> dict[int, str]:
    """Each validation image's wnid by its number, from the files that match `LABEL_FILE`."""
    if "LOC_val_solution.csv" in files:
        return _from_kaggle(files["LOC_val_solution.csv"])
    truth = next((name for name in files if name.endswith("ground_truth.txt")), None)
    if truth is None:
        return {}
    # The ground truth counts classes in the devkit's own order, not by sorted wnid.
    try:
        wnids = _devkit_classes(files)
        return {number: wnids[int(id_)] for number, id_ in enumerate(files[truth].split(), 1)}
    except Exception as error:  # SciPy raises many types for a damaged file
        raise DataError(
            f"it does not match meta.mat or map_clsloc.txt ({error!r})", truth
        ) from None


def _devkit_classes(files: dict[str, bytes]) -> dict[int, str]:
    if "map_clsloc.txt" in files:
        rows = [line.split() for line in files["map_clsloc.txt"].decode().splitlines()]
        return {int(row[1]): row[0] for row in rows if row}
    from scipy.io import loadmat  # slow to import

    synsets = loadmat(io.BytesIO(files["meta.mat"]), squeeze_me=True)["synsets"]
    return {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets.ravel()}


def _from_kaggle(data: bytes) -> dict[int, str]:
    classes = {}
    rows = csv.reader(decode_text(data, "LOC_val_solution.csv").splitlines())
    for row in rows:
        if not any(row) or row[0].strip().lower() == "imageid":
            continue
        image = VALIDATION_IMAGE.fullmatch(row[0].strip())
        wnid = WNID.match("".join(row[1:]).strip())
        if not image or not wnid:
            where = f"LOC_val_solution.csv, line {rows.line_num}"
            raise DataError(f"expected ImageId,PredictionString, not {row!r:.80}", where)
        classes[int(image[1])] = wnid[0]
    return classes


def read_denylist(path: pathlib.Path) -> list[int]:
    """The sorted image numbers in a file that has one on each line."""
    numbers: set[int] = set()
    for line, text in enumerate(decode_text(path.read_bytes(), path).splitlines(), 1):
        if text.strip() and not text.strip().isdecimal():
            raise DataError(f"{text!r:.80} is not an image number", f"{path}, line {line}")
        numbers.update(map(int, text.split()))
    return sorted(numbers)
