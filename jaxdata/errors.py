"""The exceptions for what is wrong with data, and for what a store does wrong."""

from __future__ import annotations

from jaxdata.system.secrets import without_secrets


class DataError(ValueError):
    """Data that cannot be used as it is.

    Attributes:
        cause: What is wrong.
        path: The file (with its line or record) at fault, if there is a single one.
    """

    def __init__(self, cause: str, path: object = None) -> None:
        self.cause = without_secrets(cause)
        self.path = None if path is None else without_secrets(str(path))
        self.args = (self.cause if path is None else f"{self.path}: {self.cause}",)

    def at(self, path: object) -> DataError:
        """The same error for `path`, unless it already names a place."""
        return type(self)(self.cause, self.path or path)


class ChangedError(OSError, DataError):
    """A file is no longer what it was when it was opened. Skipping would make a batch luck."""

    __init__ = DataError.__init__

    @classmethod
    def of(cls, path: object) -> ChangedError:
        return cls("it was changed or removed while it was open; open the source again", path)


class StoreError(OSError):
    """A request to a store has failed, or its reply is not what was asked for."""


class BusyError(StoreError):
    """A store asks for patience, perhaps for a stated number of `seconds`."""

    seconds = 0.0


class RefusedError(StoreError, PermissionError):
    """A store denies access."""


class UnknownOptionError(TypeError):
    """A source has no such `option`."""

    option = ""
