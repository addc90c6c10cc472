"""Many writers on one file, deletes under permission rules, and large files."""

import asyncio
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from agentfs_deepagents import open_backend, open_config
from deepagents.backends.protocol import BackendProtocol
from operations import load
from server import Call, Server, serve

WRITERS = 400
RULES = {"no rule": None, "a rule elsewhere": "/secrets/**", "`/**/.env`": "/**/.env"}


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def append(path: str, text: str) -> Call:
    return "write_file", {"file_path": path, "content": text, "append": True}


def append_in_turn(server: Server, path: str, line: str, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        server.call(append(path, line))
    return (time.perf_counter() - start) * 1000


def appends(url: str) -> dict[str, float]:
    """Over MCP, where it is the order of calls that keeps them apart."""
    with serve("--backend", url) as server:
        return {
            "appends in turn": append_in_turn(server, "/turn", "a line\n", WRITERS),
            "appends at once": milliseconds(
                lambda: server.call(*[append("/once", "a line\n")] * WRITERS)
            ),
        }


def edits(backend: BackendProtocol) -> dict[str, float]:
    """In the wheel, where it is the backend's own queue that does."""

    async def add(line: int) -> None:
        if error := (await backend.aedit("/edited", "END", f"{line}\nEND")).error:
            raise SystemExit(error)

    async def in_turn() -> None:
        for line in range(WRITERS):
            await add(line)

    async def at_once() -> None:
        await asyncio.gather(*map(add, range(WRITERS)))

    backend.write("/edited", "END")
    return {
        "edits in turn": milliseconds(lambda: asyncio.run(in_turn())),
        "edits at once": milliseconds(lambda: asyncio.run(at_once())),
    }


def delete(url: str, rule: str | None, config: Path) -> float:
    text = f"backend = {json.dumps(url)}\n"
    if rule:
        text += f"permissions = [{{operations=['read', 'write'], paths=['{rule}'], mode='deny'}}]"
    config.write_text(text)
    backend, times = open_config(config), []
    for _ in range(3):
        load(backend, [(f"/gone/{n % 50}/{n}", b"some text\n") for n in range(5000)])
        times.append(milliseconds(lambda: backend.delete("/gone")))
        if backend.read("/gone/0/0").error is None:
            raise SystemExit("the delete failed")
    return statistics.median(times)


def large_log(url: str) -> dict[str, float]:
    """The mean, so that the appends which a disk cannot make in place count too."""
    line, count = "2026-01-01 00:00:00 INFO the request was answered in good time\n", 100
    with serve("--backend", url) as server:
        server.call(("write_file", {"file_path": "/log", "content": line * 800_000}))
        first = append_in_turn(server, "/log", line, 1)
        if first > 500:
            count = 3
        rest = append_in_turn(server, "/log", line, count)
        server.call(("delete", {"file_path": "/log"}))
    return {"append to 50 MB": (first + rest) / (count + 1)}


def measure(url: str, scratch: Path) -> dict[str, float]:
    deletes = {f"delete, {name}": delete(url, it, scratch / "c.toml") for name, it in RULES.items()}
    return appends(url) | edits(open_backend(url)) | deletes | large_log(url)
