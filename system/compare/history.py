"""What a history and a draft cost, in a tree of ten files and in the Linux source."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import linux
from agentfs_deepagents import open_config, open_project
from deepagents.backends.protocol import BackendProtocol, SandboxBackendProtocol

EDITS, ROUNDS = 1000, 21
# About 12 kB, which is the size of a usual source file.
TEXT = "".join(
    f"int function_{line}(int value) {{ return value * {line}; }}\n" for line in range(250)
)


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def edit(backend: BackendProtocol, path: str, number: int) -> float:
    """Each edit makes new content, so that each is saved."""
    start = time.perf_counter()
    edited = backend.edit(path, f"edit {number}\n", f"edit {number + 1}\n")
    if edited.error:
        raise SystemExit(edited.error)
    return 1000 * (time.perf_counter() - start)


def edits(scratch: Path) -> dict[str, dict[str, float]]:
    """The median of edits that take turns, on a disk with a history and one without."""
    os.environ["XDG_DATA_HOME"] = str(scratch / "data")
    rows = {}
    for name, query in [("synced, as by default", ""), ("sync=false", "?sync=false")]:
        backends = {}
        for layout, table in [("no history", ""), ("history", "[history]")]:
            files = scratch / f"edits-{len(query)}-{len(table)}"
            files.mkdir()
            (files / "a.c").write_text(f"{TEXT}edit 0\n")
            files.with_suffix(".toml").write_text(f"backend = 'disk:{files}{query}'\n{table}")
            backends[layout] = open_config(files.with_suffix(".toml"))
        times = [[edit(it, "/a.c", number) for it in backends.values()] for number in range(EDITS)]
        medians = [1000 * statistics.median(column) for column in zip(*times, strict=True)]
        rows[name] = dict(zip(backends, medians, strict=True))
    return rows


def steps_in(tree: Path) -> dict[str, float]:
    (tree / "a.c").write_text(f"{TEXT}edit 0\n")
    os.sync()
    project = open_project(tree)
    assert isinstance(project, SandboxBackendProtocol)
    drafts = iter(range(ROUNDS))
    works: dict[str, Callable[[], object]] = {
        "sed -i": lambda: project.execute("sed -i 's/return/return +/' a.c"),
        "diff of a step": lambda: project.history.diff(step=1),
        "undo": project.history.undo,
        "open a new draft": lambda: open_project(tree, draft=str(next(drafts))),
    }
    row = {"edit": statistics.median(edit(project, "/workspace/a.c", it) for it in range(ROUNDS))}
    for name, work in works.items():
        row[name] = statistics.median(milliseconds(work) for _ in range(ROUNDS))
    return row


def steps(scratch: Path) -> dict[str, dict[str, float]]:

    os.environ["XDG_DATA_HOME"] = str(scratch / "data")

    (scratch / "ten").mkdir()
    for number in range(9):
        (scratch / "ten" / str(number)).write_text(TEXT)
    return {"ten files": steps_in(scratch / "ten"), "Linux": steps_in(linux.unpack(scratch))}
