"""Deep Agents' protocol over the native calls. There is no file logic here."""

from __future__ import annotations

import asyncio
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from deepagents.backends import FilesystemBackend
from deepagents.backends.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    SandboxBackendProtocol,
    WriteResult,
)

from ._history import History
from ._log import logged, logger
from ._native import Call, Files
from ._private import is_text

T = TypeVar("T")


@dataclass
class TransferResult:
    """What a move or a copy did: its new `path` and how many `files`, or else an `error`."""

    error: str | None = None
    path: str | None = None
    files: int | None = None


class Request(Generic[T]):
    """One call, and how to make a result of its answer or of its failure."""

    def __init__(
        self, call: Callable[[], Call[Any]], done: Callable[[Any], T], failed: Callable[[str], T]
    ) -> None:
        self.call, self.done, self.failed = call, done, failed

    def wait(self) -> T:
        try:
            call = self.call()
        except Exception as error:
            return self.refuse(error)
        # Only ours are caught here, since a signal handler may raise anything.
        try:
            with logged():
                return self.done(call.wait())
        except ValueError as error:
            return self.refuse(error)

    async def finish(self) -> T:
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()
        try:
            call = self.call()
            descriptor = call.start()
        except Exception as error:
            return self.refuse(error)
        try:
            loop.add_reader(descriptor, ended.set)
            try:
                await ended.wait()
            finally:
                loop.remove_reader(descriptor)
            with logged():
                return self.done(call.result())
        except ValueError as error:
            return self.refuse(error)
        finally:
            call.cancel()

    def refuse(self, error: Exception) -> T:
        if error.__cause__ is not None:
            logger.warning("%s", error, exc_info=error.__cause__)
        return self.failed(str(error))


class Backend(BackendProtocol):
    """A backend from `open_backend` or `open_config`."""

    def __init__(self, files: Callable[[], Files], sample: Files, history: History) -> None:
        self.history = history
        self._files = files
        # It has the kind of every namespace, for when none is known yet.
        self._sample = sample
        self._id = f"agentfs-{uuid.uuid4().hex}"

    def _one(
        self, result: Callable[..., T], call: Callable[[Files], Call[Any]], prefix: str = ""
    ) -> Request[T]:
        return Request(
            lambda: call(self._files()),
            lambda fields: result(**fields),
            lambda message: result(error=prefix + message),
        )

    def _each(
        self, result: Callable[..., T], paths: list[str], call: Callable[[Files], Call[Any]]
    ) -> Request[list[T]]:
        return Request(
            lambda: call(self._files()),
            lambda answers: [result(**fields) for fields in answers],
            lambda message: [result(path=path, error=message) for path in paths],
        )

    def _ls(self, path: str) -> Request[LsResult]:
        return self._one(LsResult, lambda it: it.ls(path))

    def _read(self, path: str, offset: int, limit: int) -> Request[ReadResult]:
        def call(files: Files) -> Call[Any]:
            return files.read(path, offset, limit, not is_text(path))

        return self._one(ReadResult, call)

    # The middleware shows the errors of the three changes as they are, with no word before them.
    def _write(self, path: str, content: str) -> Request[WriteResult]:
        return self._one(WriteResult, lambda it: it.write(path, content), "Error: ")

    def _edit(self, path: str, old: str, new: str, every: bool) -> Request[EditResult]:
        return self._one(EditResult, lambda it: it.edit(path, old, new, every), "Error: ")

    def _delete(self, path: str) -> Request[DeleteResult]:
        return self._one(DeleteResult, lambda it: it.delete(path), "Error: ")

    def _transfer(
        self, source: str, destination: str, *, is_move: bool, overwrite: bool
    ) -> Request[TransferResult]:
        return self._one(
            TransferResult, lambda it: it.transfer(source, destination, is_move, overwrite)
        )

    def _glob(self, pattern: str, path: str | None) -> Request[GlobResult]:
        return self._one(GlobResult, lambda it: it.glob(pattern, path or "/"))

    def _grep(
        self, pattern: str, path: str | None, glob: str | None, cap: int | None
    ) -> Request[GrepResult]:
        return self._one(GrepResult, lambda it: it.grep(pattern, path or "/", glob, cap))

    def _upload(self, files: list[tuple[str, bytes]]) -> Request[list[FileUploadResponse]]:
        return self._each(FileUploadResponse, [it[0] for it in files], lambda it: it.upload(files))

    def _download(self, paths: list[str]) -> Request[list[FileDownloadResponse]]:
        return self._each(FileDownloadResponse, paths, lambda it: it.download(paths))

    def ls(self, path: str) -> LsResult:
        return self._ls(path).wait()

    async def als(self, path: str) -> LsResult:
        return await self._ls(path).finish()

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return self._read(file_path, offset, limit).wait()

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return await self._read(file_path, offset, limit).finish()

    def write(self, file_path: str, content: str) -> WriteResult:
        return self._write(file_path, content).wait()

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await self._write(file_path, content).finish()

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return self._edit(file_path, old_string, new_string, replace_all).wait()

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return await self._edit(file_path, old_string, new_string, replace_all).finish()

    def delete(self, file_path: str) -> DeleteResult:
        return self._delete(file_path).wait()

    async def adelete(self, file_path: str) -> DeleteResult:
        return await self._delete(file_path).finish()

    def move(self, source: str, destination: str, *, overwrite: bool = False) -> TransferResult:
        """Move a file or a directory, so that `destination` is its path."""
        return self._transfer(source, destination, is_move=True, overwrite=overwrite).wait()

    async def amove(
        self, source: str, destination: str, *, overwrite: bool = False
    ) -> TransferResult:
        return await self._transfer(source, destination, is_move=True, overwrite=overwrite).finish()

    def copy(self, source: str, destination: str, *, overwrite: bool = False) -> TransferResult:
        """Copy a file or a directory, so that `destination` is the path of the copy."""
        return self._transfer(source, destination, is_move=False, overwrite=overwrite).wait()

    async def acopy(
        self, source: str, destination: str, *, overwrite: bool = False
    ) -> TransferResult:
        request = self._transfer(source, destination, is_move=False, overwrite=overwrite)
        return await request.finish()

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return self._glob(pattern, path).wait()

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await self._glob(pattern, path).finish()

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        return self._grep(pattern, path, glob, max_count).wait()

    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        return await self._grep(pattern, path, glob, max_count).finish()

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return self._upload(files).wait()

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return await self._upload(files).finish()

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return self._download(paths).wait()

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return await self._download(paths).finish()


class SandboxBackend(Backend, SandboxBackendProtocol):
    """A backend that can run commands."""

    @property
    def id(self) -> str:
        return self._id

    def _execute(self, command: str, timeout: int | None) -> Request[ExecuteResponse]:
        return Request(
            # To Deep Agents, 0 means as long as possible.
            lambda: self._files().execute(command, 3600 if timeout == 0 else timeout),
            lambda fields: ExecuteResponse(**fields),
            lambda message: ExecuteResponse(output=f"Error: {message}", exit_code=1),
        )

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self._execute(command, timeout).wait()

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await self._execute(command, timeout).finish()


class DiskBackend(Backend, FilesystemBackend):  # type: ignore[misc]
    """A backend with links in it.

    Deep Agents holds a link to its target's permission rules only on a `FilesystemBackend`, whose
    `_real_path` it calls. That is the only reason for the base class: none of its methods run.
    """

    virtual_mode = True

    @property
    def cwd(self) -> Path:  # type: ignore[override]
        """Where a host shell finds `/`, for the system prompt."""
        return self._files().host_dirs().wait().get("/", Path(os.devnull))

    def _real_path(self, path: str) -> str:
        return self._files().real_path(path).wait()


class DiskSandboxBackend(DiskBackend, SandboxBackend):  # type: ignore[misc]
    """A backend that has links and can run commands."""
