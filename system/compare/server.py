"""The binary as an MCP server, for what the wheel has no call for."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

Call = tuple[str, Mapping[str, object]]


def megabytes(process: int, field: str) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(it.split()[1]) for it in lines if it.startswith(field)) * 1024 // 10**6


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process, self.sent = process, 0

    def request(self, requests: Sequence[tuple[str, Mapping[str, object]]]) -> list[Any]:
        """Sends them all without waiting, and then waits for them all."""
        assert self.process.stdin and self.process.stdout
        for method, params in requests:
            self.sent += 1
            request = {"jsonrpc": "2.0", "id": self.sent, "method": method, "params": params}
            print(json.dumps(request), file=self.process.stdin, flush=True)
        replies = [json.loads(self.process.stdout.readline()) for _ in requests]
        for reply in replies:
            if "result" not in reply or reply["result"].get("isError"):
                raise SystemExit(f"a call failed: {reply}")
        return [reply["result"] for reply in replies]

    def call(self, *calls: Call) -> list[str]:
        """Gives the text of each reply, in the order that they came."""
        requests = [("tools/call", {"name": name, "arguments": it}) for name, it in calls]
        return [result["content"][0]["text"] for result in self.request(requests)]

    def peak_megabytes(self) -> int:
        return megabytes(self.process.pid, "VmHWM")


@contextlib.contextmanager
def serve(*layout: str) -> Iterator[Server]:
    command = [os.environ["AGENTFS_BINARY"], *layout, "mcp"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        server, client = Server(process), {"name": "bench", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        server.request([("initialize", hello)])
        yield server
