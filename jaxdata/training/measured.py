"""What a run measured of its images at the start, which a resume must use again.

One file that goes bad moves the statistics, and so would make the run another experiment.
"""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import warnings
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxdata.datasets import recipes, statistics
from jaxdata.datasets.inspection import pixel_format
from jaxdata.ops.base import Size
from jaxdata.ops.convert import check_same_levels
from jaxdata.ops.detail import in_detail
from jaxdata.sources.base import Source
from jaxdata.sources.contents import Contents, contents_of, other_images
from jaxdata.system import sealed, storage
from jaxdata.training import hosts
from jaxdata.training.workdirs import RUNS, different_error, has_results

FILE = "measured.json"

_MOST_SHIFT = 0.1  # in standard deviations. A few bad files move the statistics by far less

# A run that differs only in these is the same experiment.
_FREE = (
    *("epochs", "steps", "dtype", "log_every", "checkpoint_every"),
    *("eval_every", "eval_every_steps"),
)
_FREE_OF_DATA = (
    *("recipe", "on_error", "options", "shuffle_buffer"),
    *("threads", "processes", "ray_address", "dask_address"),
)
# Earlier versions lack these fields. They count only when set, so that those runs are found.
_LATER_FIELDS = ("sources", "shares", "groups", "warmup_steps", "model_fn", "model_options")


class Measured(NamedTuple):
    """The statistics and size of a run's images, with checksums that identify the run."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: Size
    data: str  # a checksum of the examples, and of the statistics and size that the config gave
    run: str  # a checksum of the config, to find a work directory that was not named
    pixel_type: str | None = None  # before any op; older runs lack it
    contents: Contents | None = None  # of some training examples; older runs lack it

    @classmethod
    def of(cls, train: Source, config: ConfigDict) -> Measured:
        data = config.data
        mean, std = data.mean, data.std
        if mean is None or std is None:
            found = statistics.stats(train, on_error=data.on_error, threads=data.threads)
            mean, std = mean or found[0], std or tuple(spread or 1.0 for spread in found[1])
        examples = train.digest(), train.color, train.exif, data.mean, data.std, data.image_size
        settings = {key: value for key, value in config.items() if key not in (*_FREE, "data")}
        settings |= {key: value for key, value in data.items() if key not in _FREE_OF_DATA}
        settings["model_fn"] = config.model_fn and in_detail(config.model_fn)
        for key in _LATER_FIELDS:
            if settings[key] in (None, {}):
                del settings[key]
        of_data, of_run = (
            sealed.checksum(part)[:16] for part in (examples, [settings, train.path])
        )
        size = data.image_size or recipes.natural_size(train)
        return cls(mean, std, size, of_data, of_run, pixel_format(train).dtype, contents_of(train))

    def other_images(self, now: Measured) -> str:
        """The evidence that `now` was measured on another dataset, or "" if there is none."""
        if self.contents and now.contents:
            return other_images(self.contents, now.contents)
        if self.data != now.data:
            return ""
        shifts = np.abs(np.subtract([self.mean, self.std], [now.mean, now.std])) / self.std
        if shifts.max() > _MOST_SHIFT:
            return f"their mean was {self.mean} and is now {now.mean}"
        return ""

    def check_pixel_type(self, own: str | None, path: object) -> None:
        if own and self.pixel_type:
            check_same_levels(own, self.pixel_type, path)

    def save(self, workdir: pathlib.Path) -> None:
        storage.write_text(workdir / FILE, sealed.dumps(self._asdict()))

    @classmethod
    def read(cls, workdir: pathlib.Path) -> Measured | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            content, is_sound = sealed.loads((workdir / FILE).read_text())
            return cls._from_json(content) if is_sound else None
        return None

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Measured:
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in content.items()
        }
        return cls(**values)

    def as_first_measured(self, workdir: storage.PathLike | None, data: ConfigDict) -> Measured:
        """These measurements, with the statistics and size that a resumed run began with.

        All hosts must call it.
        """
        found = self._find(workdir) if hosts.is_first() else None
        if (shared := hosts.json_from_first(found and found._asdict())) is None:
            return self
        saved = self._from_json(shared)
        saved.check_pixel_type(self.pixel_type, data.sources or data.source)
        if problem := saved.other_images(self):
            cause = f"it was trained on other images under the same names, since {problem}"
            raise different_error(workdir, cause)
        first = self._replace(
            mean=data.mean or saved.mean, std=data.std or saved.std, size=saved.size
        )
        if first != self:
            message = (
                "a few images have changed since this run began; it keeps its first statistics"
            )
            warnings.warn(message, stacklevel=2)
        return first._replace(contents=saved.contents or self.contents)

    def _find(self, workdir: storage.PathLike | None) -> Measured | None:
        named = None if workdir is None else pathlib.Path(os.path.expanduser(workdir))
        folders = [named] if named else sorted(pathlib.Path(RUNS).glob("*"))
        for folder in filter(has_results, folders):
            saved = self.read(folder)
            if not saved or saved.data != self.data:
                continue
            if named or (saved.run == self.run and not saved.other_images(self)):
                return saved
        return self._in_version_1(named) if named and not (named / FILE).exists() else None

    def _in_version_1(self, workdir: pathlib.Path) -> Measured | None:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            saved = json.loads((workdir / "config.json").read_text())["data"]
            if len(saved["mean"]) == len(self.mean):
                return self._replace(mean=saved["mean"], std=saved["std"], contents=None)
        return None
