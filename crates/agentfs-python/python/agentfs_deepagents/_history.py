"""What an agent has changed: the log, a diff, an undo, and a draft's apply."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from ._log import logged
from ._native import Call, Files

T = TypeVar("T")


@dataclass(frozen=True)
class FileChange:
    """`kind` is `added`, `deleted`, `modified` or `renamed`."""

    path: str
    kind: str
    old_path: str | None
    is_dir: bool


@dataclass(frozen=True)
class FileDiff(FileChange):
    """The counts are of lines. A binary file `is_only_named` in the patch."""

    added: int
    removed: int
    is_only_named: bool


@dataclass(frozen=True)
class Step:
    """One tool call, command or mark. `notes` say what it lacks."""

    number: int
    time: datetime
    name: str
    detail: str | None
    call_id: str | None
    changes: list[FileChange]
    notes: list[str]


@dataclass(frozen=True)
class Diff:
    """`git apply` takes `patch` in the directory `root`."""

    root: str
    files: list[FileDiff]
    patch: bytes
    notes: list[str]


@dataclass(frozen=True)
class Report:
    """What an undo or an apply did. `left_alone` has the reason for each path that it skipped."""

    is_complete: bool
    changes: list[FileChange]
    left_alone: dict[str, str]
    notes: list[str]


def _wait(call: Call[T]) -> T:
    with logged():
        return call.wait()


def _changes(fields: dict[str, Any]) -> list[FileChange]:
    return [FileChange(**change) for change in fields["changes"]]


def _report(call: Call[str]) -> Report:
    fields = json.loads(_wait(call))
    left_alone = {it["path"]: it["reason"] for it in fields["left_alone"]}
    return Report(fields["is_complete"], _changes(fields), left_alone, fields["notes"])


def _list(items: Sequence[str]) -> list[str]:
    return [items] if isinstance(items, str) else list(items)


def _chosen(
    since: int | str | None, step: int | None, calls: Sequence[str] | None
) -> tuple[str | None, int | None, list[str] | None]:
    return None if since is None else str(since), step, None if calls is None else _list(calls)


class History:
    """The changes made through a backend from `open_project` or `open_config`.

    Steps are chosen by one of `since` (a step's number or a mark), `step`, and `calls` (the ids of
    tool calls). Each method blocks without holding the GIL, and raises `ValueError` if it fails.
    """

    def __init__(self, files: Callable[[], Files]) -> None:
        self._changes: Callable[[], Any] = lambda: files().changes()

    def log(self, limit: int = 50) -> list[Step]:
        """The latest steps, newest first."""
        return [
            Step(**it | {"time": datetime.fromisoformat(it["time"]), "changes": _changes(it)})
            for it in json.loads(_wait(self._changes().log(limit)))
        ]

    def mark(self, name: str) -> int:
        """Name this point, and give its number."""
        return int(_wait(self._changes().mark(name)))

    def diff(
        self,
        paths: Sequence[str] = (),
        *,
        since: int | str | None = None,
        step: int | None = None,
        calls: Sequence[str] | None = None,
    ) -> Diff:
        """What the steps changed. The default is the draft, or else all since the latest mark."""
        text, patch = _wait(self._changes().diff(_chosen(since, step, calls), _list(paths)))
        fields = json.loads(text)
        files = [FileDiff(**file) for file in fields["files"]]
        return Diff(fields["root"], files, patch, fields["notes"])

    def undo(
        self,
        paths: Sequence[str] = (),
        *,
        since: int | str | None = None,
        step: int | None = None,
        calls: Sequence[str] | None = None,
        force: bool = False,
    ) -> Report:
        """Take the steps back, or else the last one. Only `force` replaces someone else's work."""
        return _report(self._changes().undo(_chosen(since, step, calls), _list(paths), force))

    def erase(self) -> None:
        """Delete every step, and all the old content."""
        _wait(self._changes().erase())

    def apply(self, *, without: Sequence[str] = ()) -> Report:
        """Make the draft's changes in the real files, unless any conflicts.

        What the draft has at the paths in `without` is discarded.
        """
        return _report(self._changes().apply(_list(without)))

    def discard(self) -> bool:
        """Drop the draft, and say whether there was one."""
        return bool(_wait(self._changes().discard()))
