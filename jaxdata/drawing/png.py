"""Saves pictures as PNG files that say who wrote them."""

from __future__ import annotations

import PIL.Image
from PIL.PngImagePlugin import PngInfo

from jaxdata.system.outputs import Output

MARK = b"Software\0jaxdata"


def save(picture: PIL.Image.Image, output: Output) -> None:
    (info := PngInfo()).add(b"tEXt", MARK)
    with output.open() as stream:
        picture.save(stream, "PNG", pnginfo=info)
