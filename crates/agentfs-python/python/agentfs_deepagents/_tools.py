"""agentfs's own tools, for any harness. There is no tool logic here."""

from __future__ import annotations

import json
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from deepagents import FilesystemPermission

from . import _native
from ._backend import Backend, Request

Format = Literal["anthropic", "openai", "openai-responses", "gemini", "mcp"]

# Beyond this many, the conversation that has been idle longest is forgotten.
MAX_CONVERSATIONS = 10_000


@dataclass(frozen=True)
class Reply:
    """What a tool gives back. A block is `{type: "text", text}` or `{type, base64, mime_type}`."""

    content: list[dict[str, Any]]
    is_error: bool = False

    @property
    def text(self) -> str:
        """The blocks as lines, with `<mime/type>` standing for each piece of media."""
        return "\n".join(
            block["text"] if block["type"] == "text" else f"<{block['mime_type']}>"
            for block in self.content
        )


class Tools:
    """The tools over a backend from `open_backend` or `open_config`.

    `options` are the keys of a config file's `[tools]`, such as `add=["move"]`. `permissions` are
    Deep Agents' `allow` and `deny` rules. With any, `execute` is not offered.

    Raises:
        TypeError: the backend is not one of agentfs's.
        ValueError: an option or a rule is wrong.
    """

    def __init__(
        self,
        backend: Backend,
        *,
        permissions: Sequence[FilesystemPermission] = (),
        **options: Any,
    ) -> None:
        if not isinstance(backend, Backend):
            raise TypeError(
                "the tools need a backend from open_backend or open_config. To put several"
                " together, list them under [mounts] in a config file"
            )
        if any(rule.mode not in ("allow", "deny") for rule in permissions):
            raise ValueError("these tools take no interrupt rule. Use interrupt_on instead")
        rules = [
            (list(map(str, it.operations)), it.paths, it.mode == "allow") for it in permissions
        ]
        self._backend = backend
        self._toolbox = _native.Toolbox(backend._sample, json.dumps(options, default=_plain), rules)
        self._conversations: OrderedDict[Hashable, _native.Conversation] = OrderedDict()
        self._lock = threading.Lock()

    def definitions(self, format: Format = "anthropic") -> list[dict[str, Any]]:
        """The tools, as one API's request lists them."""
        return list(json.loads(self._toolbox.definitions(self._backend._sample, format)))

    @property
    def instructions(self) -> str:
        """A few lines for the system prompt: what each mount is, and what commands cannot do."""
        return self._toolbox.instructions(self._backend._sample)

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str,
        *,
        call_id: str | None = None,
        conversation: Hashable = None,
    ) -> Reply:
        """Run a tool. It never raises: a failure is a reply that says what to try next.

        `arguments` may be JSON text. `call_id` names offloaded output, and is the audit's trace id.
        `refuse_stale_writes` keeps what was seen apart for each `conversation` and namespace.
        """
        return self._request(name, arguments, call_id, conversation).wait()

    async def acall(
        self,
        name: str,
        arguments: Mapping[str, Any] | str,
        *,
        call_id: str | None = None,
        conversation: Hashable = None,
    ) -> Reply:
        """As `call`."""
        return await self._request(name, arguments, call_id, conversation).finish()

    def _request(
        self, name: str, arguments: object, call_id: str | None, conversation: Hashable
    ) -> Request[Reply]:
        def call() -> _native.Call[str]:
            files = self._backend._files()
            text = (
                arguments if isinstance(arguments, str) else json.dumps(arguments, default=_plain)
            )
            seen = self._conversation((tuple(files.namespace), conversation))
            return self._toolbox.call(files, seen, name, text, call_id)

        return Request(
            call,
            lambda reply: Reply(**json.loads(reply)),
            lambda message: Reply([{"type": "text", "text": f"Error: {message}."}], is_error=True),
        )

    def _paths_of(self, name: str, arguments: Mapping[str, Any]) -> list[str]:
        text = json.dumps(arguments, default=repr)
        return self._toolbox.paths_of(self._backend._sample, name, text)

    def _conversation(self, key: Hashable) -> _native.Conversation:
        with self._lock:
            seen = self._conversations.pop(key, None) or _native.Conversation()
            self._conversations[key] = seen
            if len(self._conversations) > MAX_CONVERSATIONS:
                self._conversations.popitem(last=False)
            return seen


def _plain(value: object) -> object:
    """What JSON lacks: the SDKs' own models of a call, and mappings that are not dicts."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be an argument or an option")
