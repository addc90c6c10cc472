"""A store that Python code implements."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Protocol

from . import _native
from ._bridge import serve
from ._log import logged
from ._refusal import Refusal


class StorageError(Refusal):
    """The store refused the request. The message is shown to the model, so put no secret in it."""


class StorageUnavailable(StorageError):
    """The request surely was not carried out, so it is tried again."""

    _kind = "unavailable"


class PreconditionFailed(StorageError):
    """The file is not as the request's `Precondition` says that it must be."""

    _kind = "precondition_failed"


@dataclass(frozen=True)
class Entry:
    """What a store keeps of a file besides its bytes."""

    path: str
    size: int
    version: str
    modified: float
    """Seconds since 1970."""


@dataclass(frozen=True)
class Precondition:
    """What must be true of a file for a change to go ahead. With neither field set, nothing."""

    absent: bool = False
    version: str | None = None

    def check(self, current: Entry | None) -> None:
        """Raise `PreconditionFailed` unless it holds for this file, or for a missing one."""
        version = current.version if current else None
        if (self.absent and current) or self.version not in (None, version):
            raise PreconditionFailed


class Storage(Protocol):
    """A map from paths to files, of which agentfs makes a whole backend. Nothing need inherit it.

    The methods are called from several threads at once. Any exception but a `StorageError` is
    logged, and taken to mean that the request may or may not have been carried out.

    A store that cannot check a precondition and change the file in one step sets the attribute
    `compare_and_swap = False`. agentfs then checks, which is safe while one backend writes to it.

    A method `head(path)` that returns an `Entry` or `None` saves a `get` where no bytes are needed.
    """

    def get(self, path: str, /) -> tuple[Entry, bytes] | None:
        """Return the file, or `None` if there is none."""

    def put(self, entry: Entry, data: bytes, precondition: Precondition, /) -> str | None:
        """Check the precondition and store the file, as one atomic step.

        A store that makes its own versions returns the new one.
        """

    def delete(self, path: str, precondition: Precondition, /) -> bool:
        """Check the precondition and delete the file, as one atomic step.

        Return `False`, whatever the precondition, if there is no such file.
        """

    def list(
        self, prefix: str, after: str | None, limit: int, /
    ) -> tuple[Iterable[Entry], str | None]:
        """Return about `limit` of the files whose paths start with `prefix`, in any order.

        With them goes the `after` for the next page, or `None` if this is the last.
        """


def check_storage(fresh: Callable[[], Storage]) -> list[str]:
    """Run the conformance suite, and return the names of the cases that fail.

    `fresh` is called for each case, and must return an empty store that no other shares.
    """
    check_methods(fresh())
    factory = SimpleNamespace(fresh=lambda: serve_storage(fresh()))
    with logged():
        return _native.check_storage(serve(factory, "factory")).wait()


def check_methods(storage: Storage) -> None:
    if isinstance(storage, type):
        raise ValueError(f"a store must be an instance, such as {storage.__name__}()")
    for name in ("get", "put", "delete", "list"):
        method = getattr(storage, name, None)
        if not callable(method) or inspect.iscoroutinefunction(method):
            raise ValueError(f"a store needs the method {name}, and it must not be async")


def serve_storage(storage: Storage) -> tuple[_native.Requests, bool]:
    return serve(_Rows(storage), "store"), bool(getattr(storage, "compare_and_swap", True))


_Row = tuple[str, int, str, int]
_Condition = tuple[bool, str | None]


def _row(entry: Entry) -> _Row:
    return entry.path, entry.size, entry.version, round(entry.modified * 1e6)


@dataclass
class _Rows:
    """A store in the tuples that the native half speaks."""

    storage: Storage

    def get(self, path: str, max_bytes: int) -> tuple[_Row, bytes] | None:
        if max_bytes == 0 and (head := getattr(self.storage, "head", None)):
            return (_row(entry), b"") if (entry := head(path)) else None
        if (file := self.storage.get(path)) is None:
            return None
        entry, data = file
        return _row(entry), bytes(data) if entry.size <= max_bytes else b""

    def put(self, row: _Row, data: bytes, condition: _Condition) -> str:
        path, size, version, micros = row
        entry = Entry(path, size, version, micros / 1e6)
        return self.storage.put(entry, data, Precondition(*condition)) or version

    def delete(self, path: str, condition: _Condition) -> bool:
        return self.storage.delete(path, Precondition(*condition))

    def list(self, prefix: str, after: str | None, limit: int) -> tuple[Sequence[_Row], str | None]:
        entries, following = self.storage.list(prefix, after, limit)
        return [_row(entry) for entry in entries], following
