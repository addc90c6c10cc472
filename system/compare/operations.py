"""The calls that are timed, and the check that two backends gave the same answer."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from agentfs_deepagents import Tools
from agentfs_deepagents._backend import Backend
from corpus import CHINESE, RARE, Files
from deepagents.backends.protocol import BackendProtocol

COMMON = "grep common"
EDIT = "edit"


def _edit(backend: BackendProtocol) -> Any:
    """There and back, so it is timed as two."""
    backend.edit("/named/edit.txt", "counter = even", "counter = odd")
    return backend.edit("/named/edit.txt", "counter = odd", "counter = even")


OPERATIONS: dict[str, Callable[[BackendProtocol], Any]] = {
    "grep rare": lambda it: it.grep(RARE, "/"),
    "grep absent": lambda it: it.grep("zebra_unreconciled_9", "/"),
    "grep Chinese": lambda it: it.grep(CHINESE, "/"),
    "grep 2 bytes": lambda it: it.grep("`~", "/"),
    COMMON: lambda it: it.grep("return", "/", max_count=1000),
    "glob": lambda it: it.glob("**/test_*.py", "/"),
    "ls": lambda it: it.ls("/named/twenty"),
    "read": lambda it: it.read("/named/long.txt", 2000, 100),
    EDIT: _edit,
}


def median_ms(call: Callable[[], Any], seconds: float = 1.0) -> float:
    """At least three runs, and as many as fit in `seconds`."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def measure(backend: BackendProtocol) -> tuple[dict[str, float], dict[str, Any]]:
    """The time of each operation, and its answer. The run that gives the answer is not timed."""
    times, answers = {}, {}
    for name, operation in OPERATIONS.items():
        answers[name] = _comparable(operation(backend))
        times[name] = median_ms(lambda: operation(backend)) / (2 if name == EDIT else 1)  # noqa: B023
    return times, answers


def either_and_rare(backend: Backend) -> dict[str, float]:
    """Only the tool takes a regex, so a rare word is timed through it too."""
    tools, patterns = Tools(backend), {"grep rare": RARE, "grep a or b": f"{RARE}|wombat_audit_v2"}
    return {
        name: median_ms(partial(tools.call, "grep", {"pattern": pattern, "regex": True}))
        for name, pattern in patterns.items()
    }


def _comparable(result: Any) -> Any:
    if result.error:
        raise SystemExit(f"a call failed: {result.error}")
    if hasattr(result, "file_data"):
        return result.file_data["content"], result.total_lines
    if hasattr(result, "occurrences"):
        return result.occurrences
    found = result.entries if hasattr(result, "entries") else result.matches
    return sorted((it["path"], it.get("line"), it.get("text")) for it in found)


def check_equal(name: str, ours: dict[str, Any], theirs: dict[str, Any], files: Files) -> None:
    """Which matches a cap keeps is not defined for deepagents, so ours are held to a plain scan."""
    scan = (
        (path, number, line)
        for path, content in files
        for number, line in enumerate(content.decode().split("\n"), 1)
        if "return" in line
    )
    expected = theirs | {COMMON: [next(scan) for _ in theirs[COMMON]]}
    if wrong := [operation for operation in OPERATIONS if ours[operation] != expected[operation]]:
        raise SystemExit(f"{name} gave another answer for {wrong}")


def load(backend: BackendProtocol, files: Files) -> float:
    """Gives the seconds that it took."""
    start = time.perf_counter()
    errors = [it.error for it in backend.upload_files(files) if it.error]
    if errors:
        raise SystemExit(f"loading failed: {errors[0]}")
    return time.perf_counter() - start
