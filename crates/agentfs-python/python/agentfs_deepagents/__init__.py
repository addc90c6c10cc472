"""agentfs backends for Deep Agents.

memories = open_backend("postgres://db/agents", namespace=lambda rt: (rt.context.user_id,))
agent = create_deep_agent(model, backend=memories)
"""

from ._copy import CopyReport, copy_backend
from ._open import open_backend, open_config

__all__ = ["CopyReport", "copy_backend", "open_backend", "open_config"]
