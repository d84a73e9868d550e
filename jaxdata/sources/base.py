"""`Source`, which is what users, Grain and the loader see of a dataset."""

from __future__ import annotations

import functools
import hashlib
import operator
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Array, Field
from jaxdata.fields.base import BGR_IMAGE, Example
from jaxdata.fields.label import Labels, count_classes
from jaxdata.fields.spatial import independent_among, open_fields, spatial_among, with_marks
from jaxdata.imaging.picture import Picture
from jaxdata.imaging.pictures import Unreadable
from jaxdata.imaging.stack import Stack
from jaxdata.keys import Integers
from jaxdata.samplers.mixture import Mixture
from jaxdata.sources import scanning
from jaxdata.sources.columns import in_order, reads_of, take
from jaxdata.sources.names import Names
from jaxdata.sources.reader import Opened, Origin, Reader, Reading, Run
from jaxdata.sources.store import Decoding, Reads, Store
from jaxdata.sources.stores.own import OwnPictures
from jaxdata.sources.table import Part, Table
from jaxdata.system import storage
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.numeric import Values, fitted


class Source:
    """A dataset whose examples are read by index. It is also a Grain random-access source.

    `source[i]` is a dict with an `image` of shape (height, width, channels), its `label` if the
    source has labels, and the declared fields.

    To write a source of your own, subclass it, write `__len__` and `picture`, and set those of the
    attributes that you know. There is no `__init__` to call.

    Attributes:
        classes: The class names, in label order.
        labels: Every example's label. None if there are none, or if only reading tells them.
        names: Every example's relative path, or None.
        fields: The declared fields, by their keys in a batch.
        path: The file or folder that the data is in.
        color: "rgb", "bgr" or "gray"; None or "native" for pixels that are passed on as stored.
        exif: Whether images are turned upright by their EXIF orientation.
        loss: How the images were shrunk or re-encoded, if they are a lossy copy.
        row_group_edges: The edges of the groups of examples that can only be read whole.
        drawn_mixture: For a mixture, the shares in which a loader draws from its parts.
        indices: For a subset, the positions of its examples in the whole.
        format: The name of the format that `jd.load` found.
        left_out: A line of text for each kind of thing in the files that the source passes over.
        former: The option that gives the examples and labels of earlier releases, if they differ.
            It is named when an old state does not fit.
        has_stored_classes: Whether the format has told the class names, apart from the labels.
        cache_dir: The cache folder, if it is not the default one.
    """

    classes: list[str] | None = None
    labels: Labels | None = None
    names: Names | None = None
    fields: Mapping[str, Field] = {}
    path: str | None = None
    color: str | None = None
    exif: bool = True
    loss: str | None = None
    row_group_edges: Integers | None = None
    drawn_mixture: Mixture | None = None
    indices: Integers
    format: str | None = None
    left_out: Sequence[str] = ()
    former: str | None = None
    has_stored_classes = False
    cache_dir: storage.PathLike | None = None
    _digest: str | None = None
    _description: str | None = None

    @functools.cached_property
    def table(self) -> Table:
        """Where each example is stored. A source of your own gets one that calls `picture`."""
        if type(self).picture is Source.picture:
            raise TypeError(f"{type(self).__name__} needs the methods __len__ and picture")
        origin = self.origin_in([] if self.path is None else [self.path])
        return Table([Part(Reader(OwnPictures(self), origin, Decoding(None, self.exif)))])

    def origin_in(self, places: list[str]) -> Origin:
        """The `Origin` of this source's examples, which lie in these files and folders."""
        key = None if self.names is None else zlib.crc32(self.names.memory.data)
        places = list(map(str, places))
        return Origin(
            type(self).__name__, self.path, places, DiskCache(self.cache_dir, places), key
        )

    def __len__(self) -> int:
        return len(self.table)

    def picture(self, index: int) -> Picture:
        """Opens an example's image, as `open_image` does. Its pixels may be decoded later.

        It raises `DataError` for bad content, and `OSError` for a failed read, which is tried
        again. Several threads may call it at once.
        """
        part, _, record = self.table.row(index)
        return part.reader.example(record)[0]

    def __getitem__(self, index: SupportsIndex) -> Example:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"example {position} is out of range for {len(self)} examples")
        position %= len(self)
        try:
            if self.has_frames:
                from jaxdata.sources.frames import whole_clip

                return whole_clip(self, position)
            picture, values = with_fields_open(self, open_example(self, position))
            values |= {
                key: v.copy() for key in self.fields if isinstance(v := values[key], np.ndarray)
            }
            if self.has_images:
                image_key = BGR_IMAGE if self.gives_bgr else "image"
                values.pop("image", None)
                values[image_key] = np.array(picture.pixels(), order="C")
            return with_marks(values, spatial_among(self.fields))
        except DataError as error:
            raise error.at(self.locate(position)) from None

    def __repr__(self) -> str:
        # Grain compares this when it restores a DataLoader, so it holds no address.
        usual = f"{type(self).__name__}({self.path or 'in memory'}, {len(self)} examples)"
        return self._description or usual

    @functools.cached_property
    def columns(self) -> Sequence[str]:
        """The names of the stored columns, which `fields=` and `column` accept."""
        first, *others = (
            [*(reader.sheet.columns if reader.sheet else ()), *reader.store.columns]
            for reader in self._readers
        )
        return [name for name in first if all(name in own for own in others)]

    def column(self, name: str, *, threads: int | None = None) -> Values:
        """Returns an array with one value for each example, without decoding an image.

        A stored column is read once, and then kept in the cache folder. Missing numbers are NaN,
        and other missing values are None. Text, and values of several shapes, come as Python
        objects.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> image = np.zeros((8, 8, 3), np.uint8)
            >>> source = jd.ExternalSource([{"image": image, "score": n} for n in (7, 2, 9)])
            >>> source.column("score").tolist()
            [7, 2, 9]
            >>> len(jd.subset(source, source.column("score") > 5))
            2

        Args:
            name: One of `columns`, the key of a declared field, or "label".
            threads: How many threads read. By default one for each core, or more on object storage.

        Raises:
            DataError: If there is no such column.
        """
        if name == "label" and (labels := self.all_labels()) is not None:
            return labels
        return scanning.column(self.table, name, self.columns, threads)

    def sizes(self, *, threads: int | None = None) -> Values:
        """Returns each image's upright height and width, as int32 of shape (n, 2).

        The sizes are read from the images' headers once, and then kept in the cache folder. An
        image that cannot be opened has the size (0, 0).

        Example:
            >>> import jaxdata as jd
            >>> source = jd.load("photos/train")
            >>> source.sizes()[:2].tolist()
            [[40, 40], [61, 73]]
            >>> large = jd.subset(source, source.sizes().min(axis=1) >= 60)
            >>> len(source), len(large)
            (12, 4)

        Args:
            threads: How many threads read. By default one for each core, or more on object storage.
        """
        require_images(self, "sizes()")
        return scanning.sizes(self.table, threads)

    def read_run(self, indices: Integers) -> Reading:
        """Opens these examples, and yields them in a few runs, in any order."""
        runs = self._runs(indices)
        if len(self.table.parts) > 1 and self.is_stacked(indices):
            runs = iter([_one_stack(list(runs))])  # type: ignore[arg-type]
        return runs

    def _runs(self, indices: Integers) -> Reading:
        for part, places, rows in self.table.by_part(indices):
            for run in part.reader.read_run(part.records(rows)):
                if isinstance(run, Unreadable):
                    yield Unreadable(int(places[run.number]), run.error)
                    continue
                own = places[run.places]
                columns = self._known(part, rows[run.places], indices[own]) | run.columns
                for number, values in enumerate(run.undeclared if "label" in columns else ()):
                    if "label" in values:
                        columns["label"][number] = _relabelled(part, values["label"])
                yield run._replace(places=own, columns=self._typed(columns))

    def _known(self, part: Part, rows: Integers, indices: Integers) -> dict[str, Values]:
        known = {} if self.labels is None else {"label": self.labels[indices]}
        return known | {key: take(column, rows) for key, column in part.values.items()}

    def _typed(self, values: Example) -> Example:
        """Casts arrays to their fields' types, since joined sources may each store another."""
        for key, field in self.fields.items() if len(self.table.parts) > 1 else ():
            if isinstance(field, Array) and key in values:
                values[key] = fitted(values[key], field.dtype)
        return values

    def held_values(self, indices: Integers) -> dict[str, Values]:
        """The labels and fields of these examples that are known without reading them."""
        return in_order(
            (places, self._typed(self._known(part, rows, indices[places])))
            for part, places, rows in self.table.by_part(indices)
        )

    def is_stacked(self, indices: Integers) -> bool:
        """Whether `read_run` gives these examples as one `Stack` of small images."""
        found = list(self.table.by_reader(indices))
        if not all(reader.is_stacked(records) for reader, _, records in found):
            return False
        firsts = (reader.example(int(own[0]))[0].pixels() for reader, _, own in found)
        return len(found) == 1 or len({(first.shape, first.dtype) for first in firsts}) == 1

    def all_labels(self) -> Labels | None:
        """Every example's label, even if all examples must be read to learn them."""
        if self.labels is not None or len(self.table.parts) > 1:
            return self.labels
        ((reader, _, records),) = self.table.by_reader(np.arange(len(self)))
        return None if (labels := reader.store.all_labels()) is None else labels[records]

    def locate(self, index: int) -> str:
        """The place of an example, for a message: its file, and perhaps its record."""
        part, _, record = self.table.row(index)
        return part.reader.store.locate(record)

    def digest(self) -> str:
        """A checksum of the examples' relative names and labels. Saved states hold it."""
        if self._digest:
            return self._digest
        digest = hashlib.sha256(b"%d" % len(self))
        for part in () if self.names is None else self.names.canonical_parts():
            digest.update(part)
        if self.labels is not None:
            digest.update(np.ascontiguousarray(self.labels, "<i4").data)
        return digest.hexdigest()[:16]

    def stamp(self, indices: Integers) -> str | None:
        """A text that changes whenever these examples' images do, or None if there is none."""
        stamps = [(r.store.stamp(own), r.decoding) for r, _, own in self.table.by_reader(indices)]
        return ascii(stamps) if all(stamp for stamp, _ in stamps) else None

    def reads(self, indices: Integers) -> Reads:
        """The stores and records that these examples are read from, masks and the like included."""
        reads: Reads = []
        for part, _, rows in self.table.by_part(indices):
            reads += part.reader.store.reads(part.records(rows), part.reader.columns)
            reads += (read for column in part.values.values() for read in reads_of(column, rows))
        return reads

    def places(self) -> list[str]:
        """The files and folders that make up the dataset, where nothing may be written."""
        return [place for reader in self._readers for place in reader.origin.places]

    def holds(self, path: storage.PathLike) -> bool:
        """Whether `path` is one of the dataset's files, or lies in one of its folders."""
        return storage.place_of(path, self.places()) is not None

    @property
    def _readers(self) -> list[Reader]:
        return [part.reader for part in self.table.parts]

    @property
    def stores(self) -> list[Store]:
        return [reader.store for reader in self._readers]

    @functools.cached_property
    def has_images(self) -> bool:
        return self._readers[0].decoding is not None

    @functools.cached_property
    def has_frames(self) -> bool:
        """Whether each example is a clip."""
        return self.stores[0].has_frames

    @functools.cached_property
    def byte_channels(self) -> int | None:
        """The number of channels, if every image is known to have that many, of 8 bits each."""
        channels = {reader.byte_channels for reader in self._readers}
        return channels.pop() if len(channels) == 1 else None

    @functools.cached_property
    def is_local(self) -> bool:
        return all(store.is_local for store in self.stores)

    @functools.cached_property
    def can_fetch(self) -> bool:
        """Whether any of its stores gains from reading ahead."""
        return any(s.pays_to_fetch(False) or s.pays_to_fetch(True) for s in self.stores)

    @functools.cached_property
    def gives_bgr(self) -> bool:
        return self.color == "bgr" or all(store.gives_bgr for store in self.stores)


def open_example(source: Source, index: int) -> Opened:
    """An example's opened image, and its label and fields."""
    part, row, record = source.table.row(index)
    picture, values = part.reader.example(record)
    if "label" in values and source.labels is not None:
        values["label"] = _relabelled(part, values["label"])
    known = {} if source.labels is None else {"label": source.labels[index]}
    held = {key: column[row] for key, column in part.values.items()}
    return picture, source._typed(known | values | held)


def with_fields_open(source: Source, example: Opened) -> Opened:
    """The example with its masks and other images decoded, and checked against its image."""
    picture, values = example
    size = picture.height, picture.width
    fields = {**spatial_among(source.fields), **independent_among(source.fields)}
    return picture, values | open_fields(fields, values, size, source.exif)


def require_images(source: Source, user: str) -> None:
    """Raises unless the source has images. `user` names what needs them."""
    if not source.has_images:
        raise ValueError(f"{user} needs images, and {source} was opened with image_column=False")


def class_count(source: Source) -> int | None:
    if source.classes is not None:
        return len(source.classes)
    labels = source.all_labels()
    return None if labels is None else count_classes(labels)


def _relabelled(part: Part, label: Any) -> Any:
    for change in part.relabelled:
        label = change(np.asarray(label)[None])[0]
    return label


def _one_stack(runs: list[Run]) -> Run:
    if len(runs) == 1:
        return runs[0]
    images = np.concatenate([run.pictures.pixels() for run in runs])  # type: ignore[attr-defined]
    order = np.concatenate([run.places for run in runs]).argsort()
    columns = in_order((run.places, run.columns) for run in runs)
    return Run(np.arange(len(order)), Stack(images, order), columns)
