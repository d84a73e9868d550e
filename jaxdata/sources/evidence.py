"""Checks masks and boxes against a few examples, as a source is opened."""

from __future__ import annotations

import contextlib

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Boxes, Segmentation, field_error
from jaxdata.samplers import permutation
from jaxdata.sources.base import Source, open_example
from jaxdata.sources.reader import Opened
from jaxdata.sources.store import SAMPLE
from jaxdata.system.threads import parallel_map


def settle_by_looks(source: Source, keys: list[str], format_option: str = "format") -> None:
    """Learns how masks are encoded, and refuses boxes that do not fit most sampled images.

    `keys` are the fields to look at. `format_option` names the option for the boxes' format in
    errors.
    """
    masks = [k for k in keys if isinstance(f := source.fields[k], Segmentation) and f.is_open]
    boxes = {k: f for k in keys if isinstance(f := source.fields[k], Boxes)}
    examples = _some_examples(source) if masks or boxes else []
    sizes = np.array([(picture.height, picture.width) for picture, _ in examples])
    for key in [*masks, *boxes] if examples else ():
        values = [own[key] for _, own in examples]
        try:
            if key in boxes:
                boxes[key].check_against(np.array(values), sizes, format_option)
            else:
                values[0].field.learn_from(values, source.exif)
        except DataError as error:
            raise field_error(key, error, source.path) from None


def _some_examples(source: Source) -> list[Opened]:
    def opened(index: int) -> Opened | None:
        with contextlib.suppress(DataError):  # it is raised again where the example is used
            return open_example(source, index)
        return None

    # Scattered examples would each cost a whole row group.
    is_grouped = source.row_group_edges is not None
    indices = range(len(source))[:SAMPLE] if is_grouped else permutation.sample(len(source), SAMPLE)
    threads = 1 if any(store.is_foreign for store in source.stores) else SAMPLE
    return list(filter(None, parallel_map(opened, map(int, indices), threads)))
