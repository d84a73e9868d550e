"""Argument checks, so that a wrong value fails when an object is built."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Collection
from typing import Any


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return int(value)


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(f"{name} must be a finite number from {low} to {high}, not {value}")
    return float(value)


def setting(variable: str, default: float, high: float = math.inf) -> float:
    """The number in an environment variable, or `default` if that is unset or empty."""
    text = os.environ.get(variable) or default
    try:
        return number(variable, float(text), 0, high)
    except ValueError:
        bound = f" to {high}" if high < math.inf else ""
        raise ValueError(f"{variable} must be a number from 0{bound}, not {text!r}") from None


def interval(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> None:
    if not isinstance(value, tuple) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (lowest, highest), not {value!r}")
    if number(name, value[0], low, high) > number(name, value[1], low, high):
        raise ValueError(f"{name} must be in the order (lowest, highest), not {value}")


def part(value: tuple[int, int]) -> tuple[int, int]:
    """Checks a pair (i, n), which picks the i-th of n shares of some work."""
    if integer("part", value[0], 0) >= integer("part", value[1]):
        raise ValueError(f"part must be (i, n) with i below n, not {value}")
    return int(value[0]), int(value[1])


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
