"""The tools in the place of a Deep Agent's own file tools."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from itertools import product, takewhile
from pathlib import PurePosixPath
from typing import Any

from deepagents import FilesystemPermission
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

from ._backend import Backend
from ._langchain import langchain_tools
from ._private import incompatible
from ._tools import Tools

Outcome = ToolMessage | Command[Any]


class ToolsMiddleware(FilesystemMiddleware[Any, Any]):
    """Takes the place of a Deep Agent's file tools. All else that their middleware does is kept.

    `options` are those of `Tools`.
    """

    def __init__(self, backend: Backend, **options: Any) -> None:
        permissions = list(options.pop("permissions", ()))
        tools = Tools(backend, permissions=permissions, **options)
        self._agentfs_backend, self._options = backend, options
        self._bound_rules: list[FilesystemPermission] | None = None
        super().__init__(backend=backend, system_prompt=tools.instructions, permissions=permissions)
        self._check_binding()

    @property
    def name(self) -> str:
        """Deep Agents replaces the middleware that has the same name."""
        return "FilesystemMiddleware"

    def _create_tools(self) -> list[BaseTool]:
        # It runs again when `create_deep_agent` hands over its own permissions.
        self._bound_rules = self._rules()
        self._ours = Tools(self._agentfs_backend, permissions=self._bound_rules, **self._options)
        listed = self._ours.definitions("mcp")
        self._changers = {it["name"] for it in listed if not it["annotations"]["readOnlyHint"]}
        return langchain_tools(self._ours)

    def _rules(self) -> list[FilesystemPermission]:
        if not hasattr(self, "_permissions"):
            raise RuntimeError(incompatible("where its middleware keeps permissions"))
        return list(self._permissions)

    def _check_binding(self) -> None:
        """Fails unless Deep Agents has asked for our tools, and under the rules that it has now."""
        if self._bound_rules != self._rules():
            raise RuntimeError(incompatible("how its middleware makes tools"))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Outcome]
    ) -> Outcome:
        self._check_binding()
        return self._refusal(request) or super().wrap_tool_call(request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Outcome]]
    ) -> Outcome:
        self._check_binding()
        return self._refusal(request) or await super().awrap_tool_call(request, handler)

    def _refusal(self, request: ToolCallRequest) -> ToolMessage | None:
        """LangGraph runs a message's calls in no order, so of two that meet only the first runs."""
        call, messages = request.tool_call, request.state.get("messages", [])
        sent = next((it.tool_calls for it in reversed(messages) if isinstance(it, AIMessage)), [])
        for earlier in takewhile(lambda it: it["id"] != call["id"], sent):
            if path := self._where_they_meet(earlier, call):
                text = (
                    f"Error: an earlier {earlier['name']} in this message is also about {path}, and"
                    " calls run in no order. This one was not made. Send it again."
                )
                return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")
        return None

    def _where_they_meet(self, first: ToolCall, second: ToolCall) -> str | None:
        def paths(call: ToolCall) -> list[PurePosixPath]:
            if call["name"] not in self._changers or call["args"].get("command") == "view":
                return []
            return [PurePosixPath(it) for it in self._ours._paths_of(call["name"], call["args"])]

        pairs = list(product(paths(first), paths(second)))
        if first["name"] == second["name"] == "copy":
            # The first pair is their two sources, which are only read.
            del pairs[:1]
        return next((str(b) for a, b in pairs if a.is_relative_to(b) or b.is_relative_to(a)), None)
