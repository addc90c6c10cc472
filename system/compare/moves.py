"""Moving and copying a tree."""

import statistics
from collections.abc import Callable

from agentfs_deepagents import TransferResult, open_backend
from contention import milliseconds
from operations import load

FILES = 10_000


def timed(carry: Callable[[str, str], TransferResult], source: str, destination: str) -> float:
    def work() -> None:
        if (result := carry(source, destination)).files != FILES:
            raise SystemExit(f"{source} did not go whole: {result}")

    return milliseconds(work)


def measure(url: str) -> dict[str, float]:
    """The median of three moves, and one copy."""
    backend = open_backend(url)
    text = "".join(f"line {n} of a file of about four kilobytes\n" for n in range(100)).encode()
    load(backend, [(f"/0/{n % 100}/{n}", b"%d\n" % n + text) for n in range(FILES)])
    moves = [timed(backend.move, f"/{n}", f"/{n + 1}") for n in range(3)]
    return {"move": statistics.median(moves), "copy": timed(backend.copy, "/3", "/copy")}
