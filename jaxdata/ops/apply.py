"""An op that runs a plain function on one field."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY
from typing import Any

import grain

from jaxdata.ops.base import ANYWHERE, ON_HOST, Op, op


@op
class Apply(Op, grain.transforms.Map):
    """Sets one field of each example to a function of that field or of another, on the host.

    The function must give the same result every time. A saved state knows only its name. Unless the
    op reads or sets "image" or "label", it may stand anywhere in a list.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> length = ops.Apply(len, input="name", output="name_length")
        >>> source = jd.load("photos/train")
        >>> batch = jd.Loader(source, [ops.CenterCrop(32), length], batch_size=8)[0]
        >>> source.names[0], int(batch["name_length"][0])
        ('ant/000.jpg', 11)

    Args:
        function: Takes one example's value, and returns the new one.
        input: The key to read: that of any field, or "image", "label", "index" or "name".
        output: The key to set, which the batch then has. By default it is `input`.
    """

    function: Callable[[Any], Any]
    _: KW_ONLY
    input: str
    output: str | None = None
    honours_fields = True

    def _check(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Apply takes a function, not {self.function!r}")
        if not (isinstance(self.input, str) and isinstance(self.output, str | None)):
            raise TypeError(f"input and output must each be the key of one field: {self}")
        if self.writes in ("index", "mask"):
            raise ValueError(f"a batch has its own {self.writes!r}, so {self} needs another output")

    @property
    def writes(self) -> str:
        return self.input if self.output is None else self.output

    @property
    def sees_image(self) -> bool:
        return self.touches(["image"])

    def touches(self, keys: Collection[str]) -> bool:
        return self.input in keys or self.writes in keys

    @property
    def stage(self) -> int:
        return ON_HOST if self.touches(["image", "label"]) else ANYWHERE

    def map(self, element: Mapping[str, Any]) -> dict[str, Any]:
        if self.input not in element:
            raise ValueError(
                f"{self} needs {self.input!r}, and the example has only {list(element)}. "
                "Name its column in the source's fields="
            )
        return {**element, self.writes: self.function(element[self.input])}
