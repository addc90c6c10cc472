import atexit
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

from langgraph.config import get_config
from langgraph.runtime import get_runtime

from . import _native
from ._backend import Backend, DiskBackend, DiskSandboxBackend, SandboxBackend
from ._bridge import serve
from ._history import History
from ._log import logged
from ._storage import Storage, check_methods, serve_storage
from ._transport import Transport


@atexit.register
def _finish_background_work() -> None:
    with logged():
        _native.finish_background_work().wait()


def open_backend(
    url: str,
    namespace: Sequence[str] | Callable[[Any], Sequence[str]] | None = None,
    *,
    per_thread: bool = False,
    transport: Transport | None = None,
    schemes: Mapping[str, Storage] | None = None,
) -> Backend:
    """Open the backend at a URL. It is a `SandboxBackendProtocol` if it can run commands.

    `namespace` is a tuple of strings, or a function of the LangGraph runtime that returns one. The
    function runs on every call, and gets `None` outside a graph. If it fails, the call fails.

    With `per_thread`, each LangGraph thread has files of its own, as with Deep Agents'
    `StateBackend`. Without it they all share the same files, as with its `StoreBackend`.

    `transport` is what the URL `transport:` stands for. `schemes` has stores of your own, each by
    the name that a URL has for it.

    Raises:
        ValueError: the URL or the namespace is wrong. A server that is only down does not raise.
    """
    if isinstance(namespace, str):
        raise ValueError(f"the namespace must be a tuple of strings, such as ({namespace!r},)")
    with logged():
        source = _native.open_url(url, _plugins(transport, schemes)).wait()
    if not callable(namespace) and not per_thread:
        files = source.files(namespace)
        return _wrap(files, lambda: source.files(namespace))

    def scoped() -> _native.Files:
        components = _components(namespace) if callable(namespace) else list(namespace or ())
        return source.files([*components, _thread_id()] if per_thread else components)

    # Every namespace is the same kind of backend, and naming one makes no request.
    return _wrap(source.files(["any"]), scoped)


def _plugins(transport: Transport | None, schemes: Mapping[str, Storage] | None) -> _native.Plugins:
    if transport is not None and not isinstance(transport, Transport):
        raise ValueError("the transport must be an instance of a subclass of Transport")
    for store in (schemes or {}).values():
        check_methods(store)
    stores = {name: serve_storage(store) for name, store in (schemes or {}).items()}
    return _native.Plugins(None if transport is None else serve(transport, "transport"), stores)


def _call_with_runtime(what: str, function: Callable[[Any], object]) -> object:
    """Call one of the user's functions of the runtime."""
    try:
        runtime = get_runtime()
    except (RuntimeError, KeyError):
        runtime = None
    try:
        return function(runtime)
    except Exception as error:
        # Its message could hold anything, and this one goes to the model.
        raise ValueError(f"the {what} function raised {type(error).__name__}") from error


def _components(namespace: Callable[[Any], Sequence[str]]) -> list[str]:
    components = _call_with_runtime("namespace", namespace)
    if not isinstance(components, tuple | list) or not components:
        raise ValueError("the namespace function must return a tuple of strings")
    return list(components)


def _variables(function: Callable[[Any], Mapping[str, str]]) -> dict[str, str]:
    variables = _call_with_runtime("variables", function)
    if not isinstance(variables, Mapping) or not variables:
        raise ValueError("the variables function must return a mapping that is not empty")
    if not all(isinstance(text, str) for pair in variables.items() for text in pair):
        raise ValueError("the variables function must return only strings")
    return dict(variables)


def _thread(function: Callable[[Any], str]) -> str:
    thread = _call_with_runtime("thread", function)
    if not isinstance(thread, str):
        raise ValueError("the thread function must return a string")
    return thread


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
    variables: Mapping[str, str] | Callable[[Any], Mapping[str, str]] | None = None,
    thread: str | Callable[[Any], str] | None = None,
    draft: str | None = None,
    transport: Transport | None = None,
    schemes: Mapping[str, Storage] | None = None,
) -> Backend:
    """Open the layout in a TOML file, under its policies.

    `variables`, `thread` and `draft` are the binary's `--var`, `--thread` and `--draft`.
    `transport` is what the URL `transport:` stands for in the file, and `schemes` has stores of
    your own.

    To serve many users, give `variables` or `thread` as a function of the LangGraph runtime. It
    runs on every call, and gets `None` outside a graph. If it fails, the call fails. All users
    share the connections, and each has its own files, quotas, audit, history and threads.

    Raises:
        ValueError: the file or something in it is wrong, or there are `variables` and a writable
            mount has none in its namespace, unless `shared` in `[server]` lists it.
    """
    for_many = callable(variables) or callable(thread)
    fixed_variables = {} if callable(variables) else dict(variables or {})
    fixed_thread = None if callable(thread) else thread
    plugins = _plugins(transport, schemes)
    with logged():
        source = _native.open_config(
            path, fixed_variables, fixed_thread, draft, for_many, bool(variables), plugins
        ).wait()
    if not for_many:
        return _wrap(source.files(None), lambda: source.files(None))

    def bound() -> _native.Files:
        return source.bind(
            _variables(variables) if callable(variables) else {},
            _thread(thread) if callable(thread) else None,
        )

    return _wrap(source.files(None), bound)


def open_project(
    directory: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    network: bool = False,
    draft: str | None = None,
    image: str | None = None,
    show_secrets: bool = False,
    allow_autorun: bool = False,
    schemes: Mapping[str, Storage] | None = None,
) -> Backend:
    """Open the layout for a coding agent, as the binary's `--project` does.

    The directory is `/workspace/`, and commands are confined in a sandbox that lasts. `config` is a
    TOML file that adds mounts and policies. With `draft`, the real files do not change until
    `history.apply()`. With `image`, commands run in a Docker container of it. `show_secrets`
    and `allow_autorun` lift the two safeguards, as the binary's flags do. `schemes` has stores of
    your own, for the file to name.

    Raises:
        ValueError: the directory or the file is wrong.
    """
    plugins = _plugins(None, schemes)
    with logged():
        source = _native.open_project(
            directory, config, network, draft, image, (show_secrets, allow_autorun), plugins
        ).wait()
    return _wrap(source.files(None), lambda: source.files(None))


def _wrap(sample: _native.Files, files: Callable[[], _native.Files]) -> Backend:
    history = History(files)
    if sample.host_dirs().wait():
        return (DiskSandboxBackend if sample.can_execute else DiskBackend)(files, sample, history)
    return (SandboxBackend if sample.can_execute else Backend)(files, sample, history)
