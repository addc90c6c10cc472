"""The tools as LangChain's."""

from __future__ import annotations

from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException

from ._tools import Reply, Tools

# LangChain gives a call's id to `run`, and not to `_run`.
_call_id: ContextVar[str | None] = ContextVar("agentfs_call_id", default=None)

Content = str | list[dict[str, Any]]


def langchain_tools(tools: Tools) -> list[BaseTool]:
    """Each of the tools as a LangChain tool. A LangGraph thread is one conversation."""
    return [
        _Tool(
            name=it["name"],
            description=it["description"],
            args_schema=it["inputSchema"],
            tools=tools,
        )
        for it in tools.definitions("mcp")
    ]


class _Tool(BaseTool):
    tools: Tools
    handle_tool_error: bool = True

    def run(self, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        token = _call_id.set(tool_call_id)
        try:
            return super().run(*args, tool_call_id=tool_call_id, **kwargs)
        finally:
            _call_id.reset(token)

    async def arun(self, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        token = _call_id.set(tool_call_id)
        try:
            return await super().arun(*args, tool_call_id=tool_call_id, **kwargs)
        finally:
            _call_id.reset(token)

    def _run(self, /, **arguments: Any) -> Content:
        call_id, conversation = _call_id.get(), _conversation()
        return _content(
            self.tools.call(self.name, arguments, call_id=call_id, conversation=conversation)
        )

    async def _arun(self, /, **arguments: Any) -> Content:
        call_id, conversation = _call_id.get(), _conversation()
        reply = await self.tools.acall(
            self.name, arguments, call_id=call_id, conversation=conversation
        )
        return _content(reply)


def _conversation() -> Hashable:
    """A subagent shares its parent's thread, but not what its parent has read."""
    configurable = ensure_config().get("configurable", {})
    parents = str(configurable.get("checkpoint_ns", "")).rpartition("|")[0]
    return (str(configurable.get("thread_id")), parents)


def _content(reply: Reply) -> Content:
    if reply.is_error:
        raise ToolException(reply.text)
    return reply.text if all(it["type"] == "text" for it in reply.content) else reply.content
