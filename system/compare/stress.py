"""Ten times the corpus, and many agents at once."""

import asyncio
import os
import random
import time

from agentfs_deepagents import open_backend
from corpus import RARE, Files
from deepagents.backends.protocol import BackendProtocol
from operations import load, measure
from server import megabytes, serve


def search_memory(url: str) -> int:
    """The peak of a server that runs a rare search, and one that no index can narrow."""
    with serve("--backend", url) as server:
        for pattern in [RARE, "`~"]:
            server.call(("grep", {"pattern": pattern}))
        return server.peak_megabytes()


def grow(backend: BackendProtocol, files: Files, before: dict[str, float]) -> dict[str, float]:
    """Adds nine more copies, and gives how many times longer each operation takes."""
    for copy in range(9):
        load(backend, [(f"/copy{copy}{path}", content) for path, content in files])
    os.sync()
    return {name: time / before[name] for name, time in measure(backend)[0].items()}


async def soak(url: str, seconds: float) -> str:
    """64 agents, four to a namespace, each making random calls with no pause."""
    agent_of: dict[asyncio.Task[object] | None, int] = {}
    backend = open_backend(url, lambda _: (f"team{agent_of[asyncio.current_task()] // 4}",))
    end = time.monotonic() + seconds
    errors: list[str | None] = []

    async def agent(number: int) -> int:
        agent_of[asyncio.current_task()] = number
        rng, calls = random.Random(number), 0
        await backend.awrite("/shared.md", "END\n")
        while time.monotonic() < end:
            path = f"/agent{number}/{rng.randrange(20)}.md"
            results = [
                await backend.awrite(path, f"note {rng.random()}\n" * 200),
                await backend.aread(path),
                await backend.aedit("/shared.md", "END", "END"),
                await backend.als(f"/agent{number}"),
                await backend.aglob("*.md"),
                await backend.agrep("note 0.123"),
                *([await backend.adelete(path)] if calls % 5 == 4 else []),
            ]
            errors.extend(error for it in results if (error := getattr(it, "error", None)))
            calls += len(results)
        return calls

    agents = asyncio.gather(*(agent(number) for number in range(64)))
    await asyncio.sleep(seconds / 6)
    early = megabytes(os.getpid(), "VmRSS")
    calls = sum(await agents)
    late = megabytes(os.getpid(), "VmRSS")
    if errors:
        raise SystemExit(f"{len(errors)} of {calls} calls failed, the first with {errors[0]}")
    return f"{calls} calls and no error. {early} MB after a sixth of the time, {late} MB at the end"
