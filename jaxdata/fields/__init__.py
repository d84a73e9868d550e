"""The kinds of field that an example can hold beside its image and its label.

A source takes them as `fields=`: a list of columns, or a dict from a key of the batch to a kind.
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
