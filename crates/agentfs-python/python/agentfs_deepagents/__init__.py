"""agentfs backends for Deep Agents, and its tools for any harness.

memories = open_backend("postgres://db/agents", namespace=lambda rt: (rt.context.user_id,))
agent = create_deep_agent(model, backend=memories)
"""

from ._anthropic import anthropic_tools, async_anthropic_tools
from ._backend import TransferResult
from ._copy import CopyReport, copy_backend
from ._langchain import langchain_tools
from ._middleware import ToolsMiddleware
from ._open import open_backend, open_config
from ._tools import Reply, Tools

__all__ = [
    "CopyReport",
    "Reply",
    "Tools",
    "ToolsMiddleware",
    "TransferResult",
    "anthropic_tools",
    "async_anthropic_tools",
    "copy_backend",
    "langchain_tools",
    "open_backend",
    "open_config",
]
