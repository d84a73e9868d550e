"""The store behind a source that a user has written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.sources.store import IMAGE, Item, Store
from jaxdata.system import storage


class OwnPictures(Store):
    """Reads records by calling a user's code, and tries again after an `OSError`."""

    is_foreign = True

    def __init__(self, source: Any) -> None:
        self._source, self.count = source, len(source)

    def read(
        self, records: Integers, columns: Sequence[Any], as_block: bool = False
    ) -> list[Item | DataError]:
        return [self._item_or_error(record, columns) for record in records.tolist()]

    def _item_or_error(self, record: int, columns: Sequence[Any]) -> Item | DataError:
        try:
            return storage.retried(self.item, record, columns)
        except DataError as error:
            return error
        except OSError as error:
            error.add_note(f"while reading {self.locate(record)}, after several tries")
            raise

    def item(self, record: int, columns: Sequence[Any]) -> Item:
        return {IMAGE: self._source.picture(record)}

    def locate(self, record: int) -> str:
        name = getattr(self._source, "path", None) or type(self._source).__name__
        return f"{name}, example {record}"
