import atexit
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

from langgraph.config import get_config
from langgraph.runtime import get_runtime

from . import _native
from ._backend import Backend, DiskBackend, DiskSandboxBackend, SandboxBackend
from ._log import logged


@atexit.register
def _finish_background_work() -> None:
    with logged():
        _native.finish_background_work().wait()


def open_backend(
    url: str,
    namespace: Sequence[str] | Callable[[Any], Sequence[str]] | None = None,
    *,
    per_thread: bool = False,
) -> Backend:
    """Open the backend at a URL. It is a `SandboxBackendProtocol` if it can run commands.

    `namespace` is a tuple of strings, or a function of the LangGraph runtime that returns one. The
    function runs on every call, and gets `None` outside a graph. If it fails, the call fails.

    With `per_thread`, each LangGraph thread has files of its own, as with Deep Agents'
    `StateBackend`. Without it they all share the same files, as with its `StoreBackend`.

    Raises:
        ValueError: the URL or the namespace is wrong. A server that is only down does not raise.
    """
    if isinstance(namespace, str):
        raise ValueError(f"the namespace must be a tuple of strings, such as ({namespace!r},)")
    with logged():
        source = _native.open_url(url).wait()
    if not callable(namespace) and not per_thread:
        files = source.files(namespace)
        return _wrap(files, lambda: source.files(namespace))

    def scoped() -> _native.Files:
        components = _call(namespace) if callable(namespace) else list(namespace or ())
        return source.files([*components, _thread_id()] if per_thread else components)

    # Every namespace is the same kind of backend, and naming one makes no request.
    return _wrap(source.files(["any"]), scoped)


def _call(namespace: Callable[[Any], Sequence[str]]) -> list[str]:
    try:
        runtime = get_runtime()
    except (RuntimeError, KeyError):
        runtime = None
    try:
        components = namespace(runtime)
    except Exception as error:
        # Its message could hold anything, and this one goes to the model.
        raise ValueError(f"the namespace function raised {type(error).__name__}") from error
    if not isinstance(components, tuple | list) or not components:
        raise ValueError("the namespace function must return a tuple of strings")
    return list(components)


def _thread_id() -> str:
    try:
        thread_id = get_config().get("configurable", {}).get("thread_id")
    except RuntimeError:
        thread_id = None
    if thread_id is None:
        raise ValueError("per_thread needs a thread_id in the graph's config")
    return str(thread_id)


def open_config(
    path: str | PathLike[str],
    *,
    variables: Mapping[str, str] | None = None,
    thread: str | None = None,
) -> Backend:
    """Open the layout in a TOML file, under its policies.

    `variables` and `thread` are the binary's `--var` and `--thread`.

    Raises:
        ValueError: the file or something in it is wrong.
    """
    with logged():
        source = _native.open_config(path, dict(variables or {}), thread).wait()
    return _wrap(source.files(None), lambda: source.files(None))


def _wrap(sample: _native.Files, files: Callable[[], _native.Files]) -> Backend:
    if sample.host_dirs:
        return (DiskSandboxBackend if sample.can_execute else DiskBackend)(files, sample)
    return (SandboxBackend if sample.can_execute else Backend)(files, sample)
