"""The kinds of field that an example can hold beside its image and its label.

A source takes them as `fields=`: a list of columns, or a dict from a key of the batch to a column
or a kind. `Segmentation`, `Boxes`, `Points` and `Image` follow the image through every crop, flip
and warp. Geometry leaves `Array`, `Text` and `Json` alone. A column that is given without a kind
becomes an `Array` or a `Text`.

Example:
    >>> import jaxdata as jd
    >>> import numpy as np
    >>> from jaxdata import fields, ops
    >>> images = np.zeros((8, 20, 30, 3), np.uint8)
    >>> wanted = {"age": np.arange(30, 38), "boxes": fields.Boxes([[[0, 5, 10, 15]]] * 8, 1)}
    >>> source = jd.ArraySource(images, fields=wanted)
    >>> batch = jd.Loader(source, [ops.RandomFlip(1)], batch_size=8).host_batches[0]
    >>> batch["age"].tolist()
    [30, 31, 32, 33, 34, 35, 36, 37]
    >>> batch["boxes"][0].tolist()
    [[20.0, 5.0, 30.0, 15.0]]
"""

from jaxdata.fields.base import Field as Field
from jaxdata.fields.base import field_error as field_error
from jaxdata.fields.boxes import Boxes
from jaxdata.fields.declaration import Fields as Fields
from jaxdata.fields.declaration import declared as declared
from jaxdata.fields.image import Image
from jaxdata.fields.plain import Array, Json, Text
from jaxdata.fields.plain import Inferred as Inferred
from jaxdata.fields.points import Points
from jaxdata.fields.segmentation import Segmentation

__all__ = ["Array", "Boxes", "Image", "Json", "Points", "Segmentation", "Text"]
