"""The exceptions for bad data and for stores that fail."""

from __future__ import annotations

from jaxdata.system.secrets import without_secrets


class DataError(ValueError):
    """The error for data that cannot be used as it is, such as a damaged image or a bad label.

    It is a `ValueError`. A loader with `on_error="skip"` skips the examples that raise it, unless
    their files have changed since the source was opened. A failed read is an `OSError`, and is
    never skipped. Passwords and signatures are removed from addresses in the message.

    Example:
        >>> import jaxdata as jd
        >>> source = jd.ExternalSource([b"not an image"])
        >>> try:
        ...     source[0]
        ... except jd.DataError as error:
        ...     print(error.path)
        list, example 0

    Args:
        cause: What is wrong. It is kept as `cause`.
        path: The file at fault, with its line or record. It is kept as `path`, as text, and is
            None if no single file is at fault.
    """

    def __init__(self, cause: str, path: object = None) -> None:
        self.cause = without_secrets(cause)
        self.path = None if path is None else without_secrets(str(path))
        self.args = (self.cause if path is None else f"{self.path}: {self.cause}",)

    def at(self, path: object) -> DataError:
        """A copy of the error that names `path`, unless it names a place already."""
        return type(self)(self.cause, self.path or path)


class ChangedError(OSError, DataError):
    """The error for a file that was changed or removed after its source was opened.

    It is never skipped, since a batch would then depend on when it was read.
    """

    __init__ = DataError.__init__

    @classmethod
    def of(cls, path: object) -> ChangedError:
        return cls("it was changed or removed while it was open; open the source again", path)


class StoreError(OSError):
    """The error for a request to a store that failed or got a wrong reply."""


class BusyError(StoreError):
    """The error for a store that is busy or down. `seconds` is how long it asks us to wait."""

    seconds = 0.0


class RefusedError(StoreError, PermissionError):
    """The error for a store that denies access."""


class WorkerError(RuntimeError):
    """Workers are lost, or cannot give the result that this process would."""

    @classmethod
    def unseen(cls, path: object) -> WorkerError:
        return cls(
            f"a worker cannot see {path}, which this host can. Workers need the same files at the "
            "same paths, as on a shared file system or in a bucket."
        )


class UnknownOptionError(TypeError):
    """The error for an option that a source does not take. `option` is its name."""

    option = ""
