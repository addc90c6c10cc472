"""The tools for the tool runner of Anthropic's SDK."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, cast

from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, BetaBuiltinFunctionTool, ToolError

from ._tools import Reply, Tools


def anthropic_tools(
    tools: Tools, *, conversation: Hashable = None
) -> list[BetaBuiltinFunctionTool]:
    """Each of the tools, for `client.beta.messages.tool_runner`."""
    return [_Tool(tools, it, conversation) for it in tools.definitions("anthropic")]


def async_anthropic_tools(
    tools: Tools, *, conversation: Hashable = None
) -> list[BetaAsyncBuiltinFunctionTool]:
    """As `anthropic_tools`, for an `AsyncAnthropic` client."""
    return [_AsyncTool(tools, it, conversation) for it in tools.definitions("anthropic")]


class _Defined:
    def __init__(self, tools: Tools, definition: dict[str, Any], conversation: Hashable) -> None:
        self._tools, self._definition, self._conversation = tools, definition, conversation

    def to_dict(self) -> Any:
        return dict(self._definition)


class _Tool(_Defined, BetaBuiltinFunctionTool):
    def call(self, input: object) -> Any:
        return _result(
            self._tools.call(self.name, cast(Any, input), conversation=self._conversation)
        )


class _AsyncTool(_Defined, BetaAsyncBuiltinFunctionTool):
    async def call(self, input: object) -> Any:
        reply = await self._tools.acall(
            self.name, cast(Any, input), conversation=self._conversation
        )
        return _result(reply)


def _result(reply: Reply) -> Any:
    if reply.is_error:
        raise ToolError(reply.text)
    if all(block["type"] == "text" for block in reply.content):
        return reply.text
    return [_block(block) for block in reply.content]


def _block(block: dict[str, Any]) -> dict[str, Any]:
    if block["type"] == "text":
        return block
    mime_type = block["mime_type"]
    source = {"type": "base64", "media_type": mime_type, "data": block["base64"]}
    if mime_type == "application/pdf":
        return {"type": "document", "source": source}
    if mime_type in ("image/png", "image/jpeg", "image/gif", "image/webp"):
        return {"type": "image", "source": source}
    # One block that the API refuses would fail every later request too.
    raise ToolError(f"Error: the file is {mime_type}, which cannot be shown.")
