"""What the names of shards say: their split, which belong together, and which are missing."""

from __future__ import annotations

import fnmatch
import itertools
import re
from collections.abc import Sequence
from posixpath import basename, dirname

from jaxdata.errors import DataError
from jaxdata.sources.file_names import last_named_in, named_in, split_name

MAX_SHARDS = 1_000_000

_ONE_OF_MANY = re.compile(r"(.*?)(\d+)-of-(\d+)(.*)")
_NUMBER = re.compile(r"\d+")
_PADDED_NUMBER = re.compile(r"(?<!\d)0\d{3}")


def says_shard(name: str) -> bool:
    """Whether a file is named like a shard, unlike backup-2024.tar or 102flowers.tgz."""
    return bool(_ONE_OF_MANY.fullmatch(name) or _PADDED_NUMBER.search(name) or named_in(name))


def by_split(names: Sequence[str], folder: str) -> dict[str, list[str]]:
    """The shards of each split, by their `names`, which may be paths from `folder`."""
    splits: dict[str, list[str]] = {}
    for name in names:
        splits.setdefault(last_named_in(name) or "", []).append(name)
    if (unnamed := splits.pop("", None)) and "train" in splits:
        raise DataError(
            f"{len(unnamed)} of its shards, such as {unnamed[0]}, name no split, and others do. "
            "Pass a list of the shards to read, or a glob that matches only one kind",
            folder,
        )
    return ({"train": unnamed} if unnamed else {}) | splits


def picked(names: Sequence[str], folder: str, split: str | None) -> tuple[str, list[str]]:
    """A split and its shards: by default the only split, or else training."""
    splits = by_split(names, folder)
    wanted = split_name(split) if split else next(iter(splits)) if len(splits) == 1 else "train"
    if wanted not in splits:
        raise DataError(f"it has no {split or wanted} split, only {list(splits)}", folder)
    return wanted, splits[wanted]


def whole_set(names: Sequence[str], folder: str, split: str | None) -> list[str]:
    """A split's shards among those of a folder. They must be one whole set."""
    wanted, own = picked(names, folder, split)
    one_of_each_set = list({_stem(name): name for name in own}.values())
    if len(one_of_each_set) > 1 and any(
        named_in(name) or _ONE_OF_MANY.fullmatch(name) for name in one_of_each_set
    ):
        raise DataError(
            f"both {one_of_each_set[0]} and {one_of_each_set[1]} could be of its {wanted} split. "
            "Pass a glob for the shards to read",
            folder,
        )
    check_counts([f"{folder}/{name}" for name in own], "*")
    refuse_gap(own, folder)
    return own


def check_counts(paths: Sequence[str], pattern: str) -> None:
    """Refuses a set such as 00002-of-00128 that lacks a shard which `pattern` would match."""
    sets: dict[tuple[str, str], list[re.Match[str]]] = {}
    for path in paths:
        if match := _ONE_OF_MANY.fullmatch(basename(path)):
            sets.setdefault((dirname(path), _stem(match[0])), []).append(match)
    for (folder, _), matches in sets.items():
        start, digits, count, end = matches[0].groups()
        present = {int(match[2]) for match in matches}
        lowest = int(int(count) in present and 0 not in present)  # some count from 1
        for number in range(lowest, min(int(count), MAX_SHARDS) + lowest):
            path = f"{folder}/{start}{number:0{len(digits)}d}-of-{count}{end}"
            if number not in present and fnmatch.fnmatchcase(path, pattern):
                raise DataError("this shard is missing. To do without it, list the others", path)


def _stem(name: str) -> str:
    """The part of a shard's name that its whole set shares."""
    match = _ONE_OF_MANY.fullmatch(name)
    return f"{match[1]}{match[3]}" if match else _NUMBER.sub("", name)


def refuse_gap(names: Sequence[str], folder: str) -> None:
    """Refuses shards whose numbers have a gap.

    It only judges names in which one number varies: Kaggle's train00-2071.tfrec also holds a count.
    """
    columns = zip(*map(_NUMBER.findall, names), strict=False)
    varying = [numbers for column in columns if len(numbers := set(map(int, column))) > 1]
    if len(varying) == 1 and len(present := varying[0]) == len(names):
        missing = max(present) - min(present) + 1 - len(present)
        if 0 < missing < len(present):
            gap = next(n for n in itertools.count(min(present)) if n not in present)
            raise DataError(
                f"shard number {gap} is missing. To do without it, list the others", folder
            )
