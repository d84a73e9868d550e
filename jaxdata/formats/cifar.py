"""CIFAR-10 and CIFAR-100, in their binary and their pickled form. A pickle can run no code."""

from __future__ import annotations

import functools
import io
import pickle
import pickletools
import re
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError
from jaxdata.fields.label import numbered_classes
from jaxdata.formats import tar_stream
from jaxdata.imaging.pixels import Pixels
from jaxdata.sources.opening import (
    WITHOUT_COLUMNS,
    FormatSource,
    Inventory,
    Options,
    numbers_as_labels,
)
from jaxdata.sources.store import Decoding
from jaxdata.sources.stores.arrays import Arrays
from jaxdata.system import checks, storage
from jaxdata.system.places import Place
from jaxdata.system.texts import decode_text

_MAX_BYTES = 1 << 30
_IMAGE_BYTES = 3 * 32 * 32
_BATCHES = {"train": r"(data_batch_\d+|train)(\.bin)?", "test": r"(test_batch|test)(\.bin)?"}
_CLASS_FILES = r"(batches\.)?meta(\.txt)?|(fine|coarse)_label_names\.txt"


def is_batch(name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in _BATCHES.values())


def find_files(folder: Place) -> dict[str, Place]:
    """CIFAR's files by name, from `folder` or from the folder that its archive unpacks to."""
    folders, names, *_ = folder.listing()
    unpacked = [name for name in folders if name.startswith("cifar-10")]
    if len(unpacked) == 1 and not any(map(is_batch, folders + names)):
        names = (folder := folder / unpacked[0]).listing().files
    return {n: folder / n for n in names if is_batch(n) or re.fullmatch(_CLASS_FILES, n)}


class CifarSource(FormatSource):
    """CIFAR-10 or CIFAR-100, from its binary or its pickled files.

    Pickles are read in a way that cannot run code.

    Example:
        >>> import jaxdata as jd
        >>> test = jd.CifarSource("cifar-10-batches-bin", split="test")
        >>> test[1]["image"].shape, test.classes[test.labels[1]]
        ((32, 32, 3), 'automobile')

    Args:
        path: The downloaded archive, the folder that it unpacks to, or one batch file.
        split: "train" or "test".
        coarse: Whether the labels are CIFAR-100's 20 superclasses.
        **options: The options of every source, except those for columns; see `jd.load`.
    """

    def __init__(
        self,
        path: storage.PathLike | Place,
        *,
        split: str = "train",
        coarse: bool = False,
        **options: Any,
    ) -> None:
        own = Options.of(CifarSource, options, WITHOUT_COLUMNS)
        checks.one_of("split", split, _BATCHES)
        place, own.color = own.place(path), own.color or "rgb"
        images, labels, classes, files = _read(place, split, coarse)
        load = functools.partial(_images, place, split, coarse)
        store = Arrays(load, [place, *files], Decoding(own.color, True, False), images)
        parsed = numbers_as_labels(labels, store.count, own.names_for(classes), own, place)
        self.take(Inventory(store, [place, *files], None, parsed, classes), own)


class _Split(NamedTuple):
    images: Pixels
    labels: npt.NDArray[Any]
    classes: list[str]
    files: list[Place]


def _images(path: Place, split: str, coarse: bool) -> Pixels:
    return _read(path, split, coarse).images


def _read(path: Place, split: str, coarse: bool) -> _Split:
    files, places = _read_files(path, split)
    names = sorted(filter(is_batch, files), key=lambda name: (len(name), name))
    if not names:
        raise DataError(f"there are no CIFAR batches for the {split} split", path)
    if len({name.endswith(".bin") for name in names}) > 1:
        raise DataError("the binary and the pickled batches are mixed", path)
    numbers = [int(number) for name in names for number in re.findall(r"\d+", name)]
    if len(numbers) > 1 and (gaps := set(range(1, len(numbers) + 1)) - set(numbers)):
        raise DataError(f"data_batch_{min(gaps)} is missing", path)
    is_cifar_100 = names[0] in ("train", "test", "train.bin", "test.bin")
    if coarse and not is_cifar_100:
        raise ValueError("coarse=True is for CIFAR-100, and this is CIFAR-10")
    prefix = "" if not is_cifar_100 else "coarse_" if coarse else "fine_"

    batches = []
    for name in names:
        try:
            parse = _parse_binary if name.endswith(".bin") else _parse_pickled
            batches.append(parse(files[name], prefix))
        except DataError as error:
            raise error.at(f"{path} ({name})") from None
    planes, labels = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    images = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return _Split(images, labels, _class_names(files, prefix, path), places)


def _read_files(path: Place, split: str) -> tuple[dict[str, bytes], list[Place]]:
    wanted = re.compile(f"{_BATCHES[split]}|{_CLASS_FILES}")
    if not path.exists():
        raise DataError("there is no such file or folder", path)
    if path.is_folder():
        places = {name: file for name, file in find_files(path).items() if wanted.fullmatch(name)}
    elif is_batch(path.name):
        if split == "test" and not wanted.fullmatch(path.name):
            raise DataError("it holds training images, so it has no test split", path)
        places = {path.name: path} | {
            n: f for n, f in find_files(path.parent).items() if not is_batch(n)
        }
    else:
        return _read_archive(path, wanted), []
    files = {name: place.file() for name, place in places.items()}
    _check_size(sum(file.size for file in files.values()), path)
    return {name: file.read() for name, file in files.items()}, list(places.values())


def _class_names(files: dict[str, bytes], prefix: str, path: Place) -> list[str]:
    listed = files.get(f"{prefix}label_names.txt" if prefix else "batches.meta.txt")
    if listed is not None:
        return [line.strip() for line in decode_text(listed, path).split("\n") if line.strip()]
    if (name := "meta" if prefix else "batches.meta") not in files:
        return numbered_classes({"": 10, "coarse_": 20, "fine_": 100}[prefix])
    try:
        names = _load_dict(files[name]).get(f"{prefix}label_names")
    except DataError as error:
        raise error.at(f"{path} ({name})") from None
    if not isinstance(names, list):
        raise DataError(f"it lists no {prefix}label_names", f"{path} ({name})")
    return [_text(name) for name in names]


def _check_size(size: int, path: Place) -> None:
    if size > _MAX_BYTES:
        raise DataError(f"it unpacks to more than the limit of {_MAX_BYTES:,} bytes", path)


def _read_archive(path: Place, wanted: re.Pattern[str]) -> dict[str, bytes]:
    files, total = {}, 0
    with path.file().open() as stream:
        for member in tar_stream.members(stream, path):
            _check_size(total := total + member.size, path)
            if wanted.fullmatch(name := member.name.rpartition("/")[2]):
                files[name] = member.read()
    return files


def _parse_binary(data: bytes, prefix: str) -> tuple[Pixels, npt.NDArray[Any]]:
    size = _IMAGE_BYTES + (2 if prefix else 1)
    if not data or len(data) % size:
        raise DataError(f"it is truncated: {len(data):,} bytes are not whole records of {size:,}")
    records = np.frombuffer(data, np.uint8).reshape(-1, size)
    return records[:, -_IMAGE_BYTES:], records[:, int(prefix == "fine_")]


def _parse_pickled(data: bytes, prefix: str) -> tuple[Pixels, npt.NDArray[Any]]:
    content = _load_dict(data)
    planes, labels = content.get("data"), content.get(f"{prefix}labels")
    if not isinstance(planes, np.ndarray) or planes.shape[1:] != (_IMAGE_BYTES,):
        raise DataError(f"it has no 'data' array with rows of {_IMAGE_BYTES} bytes")
    if not isinstance(labels, list) or [type(label) for label in labels] != [int] * len(planes):
        raise DataError(f"it has no '{prefix}labels' list with one number for each image")
    return planes, np.array(labels)


class _Recorded:
    """A stand-in for NumPy's constructors, which only records their arguments."""

    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> Any:
        if self.state is None:  # protocol 5
            data, dtype, shape, order = self.args[:4]
        else:
            _, shape, dtype, fortran, data = self.state
            order = "F" if fortran else "C"
        if dtype.args[0] not in ("u1", b"u1"):
            raise DataError(f"the pickle holds an array of {dtype.args[0]!r}, not of uint8")
        return np.frombuffer(data, np.uint8).reshape(shape, order=order)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        arrays = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in arrays:
            return type(name, (_Recorded,), {})  # a class of its own, since a pickle can alter it
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: text.encode("latin-1")
        raise DataError(f"the pickle asks to run {module}.{name}, which is refused")


def _load_dict(data: bytes) -> dict[str, Any]:
    try:
        # The unpickler allocates whatever lengths and memo slots claim, so look at them first.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
                raise ValueError("a memo slot is out of range")
        content = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        return {
            _text(key): value.array() if isinstance(value, _Recorded) else value
            for key, value in content.items()
        }
    except DataError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise DataError(f"this is not a whole pickle of a dict ({error})") from None


def _text(value: object) -> str:
    return decode_text(value) if isinstance(value, bytes) else str(value)
