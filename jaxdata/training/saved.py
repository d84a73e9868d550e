"""What a run has saved: its latest model, its classes, and how it saw its images."""

from __future__ import annotations

import contextlib
import os
import pathlib
from typing import Any

from ml_collections import ConfigDict

from jaxdata.datasets.inspection import color_of, pixel_format
from jaxdata.errors import DataError
from jaxdata.imaging.pixels import NATIVE
from jaxdata.ops.base import stage_of
from jaxdata.ops.convert import ExpectPixels
from jaxdata.sources import contents
from jaxdata.sources.base import Source
from jaxdata.system import storage
from jaxdata.system.outputs import DataPaths
from jaxdata.training import checkpoints, computation, experiment, holdout, measured, models
from jaxdata.training.config import read_saved
from jaxdata.training.data import Data
from jaxdata.training.measured import Measured
from jaxdata.training.splits import Splits, keep_order_of_classes, named_paths, open_splits


class Saved:
    """A run's latest model and its settings, read from its work directory."""

    def __init__(
        self, workdir: storage.PathLike, dtype: Any, model_fn: models.ModelFn | None
    ) -> None:
        self._folder = pathlib.Path(workdir).expanduser()
        self.experiment = saved = experiment.read(self._folder)
        if (restored := checkpoints.restore(self._folder)) is None:
            raise DataError("this run has no checkpoint yet", self._folder)
        parts = {tuple(name.split(".", 1)): array for name, array in restored[0].items()}
        arrays = {name: array for (part, name), array in parts.items() if part != "optimizer"}
        self.model = models.rebuilt(saved["model"], arrays, dtype, model_fn, saved["seed"])
        if computation.has_changed(saved.get("computation"), self.model):
            raise ValueError(
                "model_fn makes another model than this run's: it computes something else. Pass "
                "the code as it was when the run was trained"
            )
        self.classes: list[str] = saved["classes"]
        self.exif, self.loss = saved["exif"], saved["loss"]
        self._measured = Measured.read(self._folder)
        if self._measured is None and saved["version"] > 2:
            raise DataError(
                "it is missing or damaged, so the type of the run's pixels is unknown. The command "
                "that trained the run writes it again",
                self._folder / measured.FILE,
            )
        is_deep = self._measured and self._measured.pixel_type not in (None, "uint8")
        self.color: str = NATIVE if is_deep else saved["model"]["color"]  # to open images with
        if model_fn is None:
            self.model.color = self.color

    def data_paths(self, config: ConfigDict) -> DataPaths:
        """The paths that outputs must avoid: the run's data, and any that a config names."""
        recorded = DataPaths(**self.experiment.get("data_paths", {}))
        named, starts = named_paths(config.data), [pathlib.Path()]
        with contextlib.suppress(DataError):
            named += named_paths(read_saved(self._folder).data)
        if not any(map(os.path.exists, filter(os.path.isabs, recorded.places))):
            starts += self._folder.absolute().parents  # the run likely started in one of these
        guesses = [
            os.path.abspath(start / os.path.expanduser(p)) for start in starts for p in named
        ]
        return recorded.plus(DataPaths(surroundings=guesses))

    def splits_to_score(self, data: ConfigDict) -> Splits:
        """Opens the splits, and raises if the run may have trained on the evaluation split."""
        keep_order_of_classes(data, self.classes)
        splits = open_splits(data, held_out := holdout.read(self._folder))
        if splits.train.classes != self.classes:
            raise DataError(f"it has other classes than {self._folder}", data.source)
        self.check_suits(source := splits.evaluation, data.source)
        if source.digest() == self.experiment["eval_data"]:
            return splits
        if splits.is_held_out and held_out is None:
            raise DataError(
                f"the examples or data.holdout have changed, and {self._folder} has no record of "
                f"what it held out. Restore them as they were. {holdout.OTHER_WAYS}",
                data.source,
            )
        trained = None if all(splits.halves) else self._measured and self._measured.contents
        if trained and (index := next(contents.images_among(source, trained), None)) is not None:
            cause = "the run was trained on this image. Take its training images out of this split"
            raise DataError(cause, source.locate(index))
        return splits

    def check_suits(self, source: Source, path: object) -> None:
        """Raises unless the images have the channels and bit depth that the model trained on."""
        if (own := color_of(source)) != (trained := self.experiment["model"]["color"]):
            raise DataError(f"its colours are {own}, and the run's {trained}", path)
        if self._measured is not None:
            self._measured.check_pixel_type(pixel_format(source).dtype, path)

    def known_eval_ops(self) -> list[Any] | None:
        """The run's evaluation ops, or None if one of them was the user's own."""
        try:
            return list(experiment.decode_ops(self.experiment["eval_ops"]))
        except LookupError:
            return None

    def checking_pixels(self, eval_ops: list[Any]) -> list[Any]:
        """`eval_ops` with a check of the pixel type, where `color="native"` allows any type."""
        if self.color != NATIVE or not (self._measured and self._measured.pixel_type):
            return eval_ops
        return sorted([ExpectPixels(self._measured.pixel_type), *eval_ops], key=stage_of)

    def eval_ops(self, config: ConfigDict) -> list[Any]:
        """The run's evaluation ops. If some are the user's own, `config.data.recipe` makes them."""
        if (known := self.known_eval_ops()) is not None:
            return known
        if config.data.recipe is None:
            raise ValueError("this run evaluates with transforms of your own, so pass its --config")
        if (first := self._measured) is None:
            given = Data.open(config).eval_ops
        else:
            given = list(config.data.recipe(first.size, first.mean, first.std)[1])
        if (now := experiment.encode_ops(given)) != (then := self.experiment["eval_ops"]):
            raise ValueError(
                f"this run evaluates with {then!s:.500}, and the config's recipe with "
                f"{now!s:.500}. Pass the run's own --config"
            )
        return given
