"""agentfs backends for Deep Agents, and its tools for any harness.

memories = open_backend("postgres://db/agents", namespace=lambda rt: (rt.context.user_id,))
agent = create_deep_agent(model, backend=memories)
"""

from ._anthropic import anthropic_tools, async_anthropic_tools
from ._backend import TransferResult
from ._copy import CopyReport, copy_backend
from ._history import Diff, FileChange, FileDiff, History, Report, Step
from ._langchain import langchain_tools
from ._middleware import ToolsMiddleware
from ._modal import ModalTransport
from ._open import open_backend, open_config, open_project
from ._storage import (
    Entry,
    Precondition,
    PreconditionFailed,
    Storage,
    StorageError,
    StorageUnavailable,
    check_storage,
)
from ._tools import Reply, Tools
from ._transport import Transport, TransportError

__all__ = [
    "CopyReport",
    "Diff",
    "Entry",
    "FileChange",
    "FileDiff",
    "History",
    "ModalTransport",
    "Precondition",
    "PreconditionFailed",
    "Reply",
    "Report",
    "Step",
    "Storage",
    "StorageError",
    "StorageUnavailable",
    "Tools",
    "ToolsMiddleware",
    "TransferResult",
    "Transport",
    "TransportError",
    "anthropic_tools",
    "async_anthropic_tools",
    "check_storage",
    "copy_backend",
    "langchain_tools",
    "open_backend",
    "open_config",
    "open_project",
]
