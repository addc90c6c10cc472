from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from langgraph.runtime import get_runtime

from . import _native
from ._backend import Backend, DiskBackend, DiskSandboxBackend, SandboxBackend


def open_backend(
    url: str, namespace: Sequence[str] | Callable[[Any], Sequence[str]] | None = None
) -> BackendProtocol:
    """Open the backend at a URL. It is a `SandboxBackendProtocol` if it can run commands.

    `namespace` is a tuple of strings, or a function of the LangGraph runtime that returns one. The
    function runs on every call, and gets `None` outside a graph. If it fails, the call fails.

    Raises:
        ValueError: the URL or the namespace is wrong. A server that is only down does not raise.
    """
    if isinstance(namespace, str):
        raise ValueError(f"the namespace must be a tuple of strings, such as ({namespace!r},)")
    source = _native.open_url(url).wait()
    if not callable(namespace):
        files = source.files(namespace)
        return _wrap(files, lambda: source.files(namespace))

    def scoped() -> _native.Files:
        try:
            runtime = get_runtime()
        except (RuntimeError, KeyError):
            runtime = None
        try:
            components = namespace(runtime)
        except Exception as error:
            # Its message could hold anything, and this one goes to the model.
            raise ValueError(f"the namespace function raised {type(error).__name__}") from error
        if not isinstance(components, tuple | list):
            raise ValueError("the namespace function must return a tuple of strings")
        return source.files(components)

    # Every namespace is the same kind of backend, and naming one makes no request.
    return _wrap(source.files(["any"]), scoped)


def open_config(
    path: str | PathLike[str],
    *,
    variables: Mapping[str, str] | None = None,
    thread: str | None = None,
) -> BackendProtocol:
    """Open the layout in a TOML file, under its policies.

    `variables` and `thread` are the binary's `--var` and `--thread`.

    Raises:
        ValueError: the file or something in it is wrong.
    """
    source = _native.open_config(path, dict(variables or {}), thread).wait()
    return _wrap(source.files(None), lambda: source.files(None))


def _wrap(sample: _native.Files, files: Callable[[], _native.Files]) -> Backend:
    if sample.host_dirs:
        return DiskSandboxBackend(files) if sample.can_execute else DiskBackend(files)
    return SandboxBackend(files) if sample.can_execute else Backend(files)
