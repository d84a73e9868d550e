"""`--config FILE` and `--config.FIELD=VALUE`.

ml-collections' `config_flags` needs a file, and needs it first. It also sets no key that the file
lacks, and suggests no field for a mistyped one. So these follow its syntax without using it.
"""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import runpy
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from jaxdata.training.config import default_config, over_defaults

_OPEN_ENDED = ("data.options", "model_options")  # dicts, which take any key
_IN_STEPS = {"epochs": "steps", "warmup_epochs": "warmup_steps", "eval_every": "eval_every_steps"}


class Override(NamedTuple):
    """One `--config.FIELD=VALUE` flag."""

    field: str
    text: str
    value: Any  # what the text spells in Python


def read(file: str | os.PathLike[str] | None, overrides: Sequence[Override] = ()) -> ConfigDict:
    """Returns the default config, updated by a file's `get_config()` and then by `overrides`."""
    if file is None:
        return overridden(default_config(), overrides)
    path, *argument = [os.fspath(file)] if os.path.isfile(file) else os.fspath(file).split(":", 1)
    if not os.path.isfile(path):
        raise ValueError(f"there is no config file {file}")
    if (folder := os.path.dirname(os.path.abspath(path))) not in sys.path:
        sys.path.append(folder)  # for a model in a file beside it; last, so that it hides nothing
    try:
        config = over_defaults(given := runpy.run_path(path)["get_config"](*argument))
    except Exception as error:  # the file is a program
        raise ValueError(f"{file}: its get_config() failed with {error!r}") from error
    overridden(config, overrides)
    if not isinstance(given, ConfigDict):
        return config
    # The file may compute some fields from references to others.
    with given.ignore_type():
        for field in {override.field for override in overrides} & {*_field_names(config)}:
            with contextlib.suppress(KeyError, AttributeError):
                _put(given, field, config[field])
    return overridden(over_defaults(given), overrides)


def overridden(config: ConfigDict, overrides: Sequence[Override]) -> ConfigDict:
    """Applies `overrides` to `config` in place, and returns it."""
    for number, (field, text, value) in enumerate(overrides):
        field = re.sub(r"\[['\"](\w+)['\"]\]", r".\1", field)
        if item := re.fullmatch(r"(.+)\[(-?\d+)\]", field):
            _set_item(config, _known(config, item[1]), int(item[2]), value)
        elif field.rpartition(".")[0] in _OPEN_ENDED:
            _put(config, field, value)
        else:
            is_repeated = any(field == earlier.field for earlier in overrides[:number])
            _set(config, _known(config, field), text, value, is_repeated)
    for field in {override.field for override in overrides} & _IN_STEPS.keys():
        if config[in_steps := _IN_STEPS[field]] is not None:
            advice = f"add --config.{in_steps}=None"
            raise ValueError(f"{field} is not used while {in_steps} is set; {advice}")
    return config


def _put(config: ConfigDict, field: str, value: Any) -> None:
    owner, _, name = field.rpartition(".")
    if owner in _OPEN_ENDED:  # a copy, since the config file may share its dict
        _put(config, owner, {**config[owner], name: value})
    else:
        (config[owner] if owner else config)[name] = value


def _field_names(config: ConfigDict) -> list[str]:
    return [name for name in config if name != "data"] + [f"data.{name}" for name in config.data]


def _known(config: ConfigDict, field: str) -> str:
    keys = [f"{owner}.{key}" for owner in _OPEN_ENDED for key in config[owner]]
    if field not in (fields := _field_names(config) + keys):
        name = field.rpartition(".")[2]
        close = difflib.get_close_matches(field, fields, 1) or [f for f in fields if name in f]
        hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(fields)}"
        raise ValueError(f"the config has no field {field!r}; {hint}")
    return field


def _set(config: ConfigDict, field: str, text: str, value: Any, is_repeated: bool) -> None:
    owner, _, name = field.rpartition(".")
    kind = (config[owner] if owner else config).get_type(name)
    if kind is str and (value is not None or default_config()[field] is not None):
        value = text  # a folder may be called 2024
    elif kind is tuple and isinstance(value, int | float | list):
        if is_repeated and not isinstance(value, list):  # `config_flags` would join the values
            raise ValueError(
                f"{field} is given twice. Write '(a, b)' for several, or '(b,)' for the last"
            )
        value = tuple(value) if isinstance(value, list) else (value,)
    try:
        _put(config, field, value)
    except TypeError:
        raise ValueError(f"{field} must be of type {kind.__name__}, not {text!r}") from None


def _set_item(config: ConfigDict, field: str, place: int, value: Any) -> None:
    items = list(config[field]) if isinstance(config[field], tuple | list) else []
    if not -len(items) <= place < len(items):
        raise ValueError(f"{field} is {config[field]!r}, which has no item {place}")
    items[place] = value
    _put(config, field, type(config[field])(items))
