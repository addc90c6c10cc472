"""Searches of the Linux source, beside ripgrep and csearch."""

import itertools
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psycopg
from agentfs_deepagents import Tools, open_backend
from agentfs_deepagents._backend import Backend
from operations import load, median_ms

ARCHIVE = Path("/usr/src/linux-source-6.1.tar.xz")
# With this, the tree is cut into a little over a million files.
PIECE_BYTES = 1320
GREPS = {
    "rare word": "tcp_ecn_withdraw_cwr",
    "absent": "zebra_unreconciled_9",
    "a or b": "tcp_ecn_withdraw_cwr|ext4_mb_discard_group_preallocations",
    "five letters": "zebra",
    "500 files": "kmem_cache_zalloc",
    "two bytes": "`~",
}
GLOB = "tcp_bbr.c*"

Row = dict[str, float]


def unpack(scratch: Path) -> Path:
    if not ARCHIVE.exists():
        raise SystemExit(f"{ARCHIVE} is missing. It is in Debian's package linux-source-6.1")
    subprocess.run(["tar", "-xf", ARCHIVE, "-C", scratch], check=True)
    os.sync()
    return scratch / "linux-source-6.1"


def pieces(tree: Path, every: int) -> Iterator[tuple[str, bytes]]:
    """One file in `every`, cut at line ends."""
    files = sorted(it for it in tree.rglob("*") if it.is_file() and not it.is_symlink())
    for file in files[::every]:
        content, start = file.read_bytes(), 0
        for number in itertools.count():
            end = content.find(b"\n", start + PIECE_BYTES) + 1 or len(content)
            yield f"/{file.relative_to(tree)}.{number:05}", content[start:end]
            start = end
            if start == len(content):
                break


def lines_from(command: list[str | Path]) -> int:
    return subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout.count(b"\n")


def ripgrep(tree: Path) -> tuple[Row, dict[str, int]]:
    """Its times, and how many lines it finds."""
    commands: dict[str, list[str | Path]] = {
        name: ["rg", "-n", "--hidden", pattern, tree] for name, pattern in GREPS.items()
    }
    found = {name: lines_from(command) for name, command in commands.items()}
    commands["glob"] = ["rg", "--files", "-g", GLOB, tree]
    return {name: median_ms(partial(lines_from, it), 3) for name, it in commands.items()}, found


def csearch(tree: Path) -> Row:
    if not shutil.which("cindex"):
        raise SystemExit("cindex is missing. It is in Debian's package codesearch")
    os.environ["CSEARCHINDEX"] = str(tree.with_name("csearchindex"))
    subprocess.run(["cindex", tree], check=True, capture_output=True)
    row = {
        name: median_ms(partial(lines_from, ["csearch", "-n", it])) for name, it in GREPS.items()
    }
    return row | {"glob": float("nan")}


def calls(backend: Backend) -> dict[str, Callable[[], int]]:
    """Each gives how many lines or files it finds. Only the tool takes a regex."""
    tools = Tools(backend)

    def grep(pattern: str) -> int:
        if "|" not in pattern:
            found = backend.grep(pattern, "/")
            return -1 if found.truncated else len(found.matches or [])
        arguments = {"pattern": pattern, "regex": True, "output_mode": "content"}
        return len(re.findall(r"^\s+\d+: ", tools.call("grep", arguments).text, re.MULTILINE))

    greps: dict[str, Callable[[], int]] = {name: partial(grep, it) for name, it in GREPS.items()}
    return greps | {"glob": lambda: len(backend.glob(GLOB, "/").matches or [])}


def until_indexed(backend: Backend) -> float:
    """Searches once, and gives the seconds until this process has nothing more to do."""
    start = time.perf_counter()
    backend.grep(GREPS["absent"], "/")
    busy = time.perf_counter()
    while time.perf_counter() - busy < 3:
        used = time.process_time()
        time.sleep(0.2)
        if time.process_time() - used > 0.01:
            busy = time.perf_counter()
    return busy - start


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def stored_index_bytes(url: str) -> int:
    address = url.partition("?")[0]
    if url.startswith("sqlite"):
        # A second SQLite in this process would release the first one's locks.
        script = (
            "import sqlite3, sys; print(*next(sqlite3.connect(sys.argv[1]).execute(sys.argv[2])))"
        )
        query = "SELECT sum(length(bytes)) FROM segment_parts"
        file = address.removeprefix("sqlite://")
        return int(subprocess.check_output([sys.executable, "-c", script, file, query]))
    with psycopg.connect(address) as postgres:
        size = postgres.execute("SELECT pg_total_relation_size('agentfs_segment_parts')").fetchone()
        return int(size[0] if size else 0)


def measure(name: str, backend: Backend, expected: dict[str, int]) -> Row:
    found = {search: call() for search, call in calls(backend).items()}
    if not found["glob"] and expected or any(found[it] != count for it, count in expected.items()):
        raise SystemExit(f"{name} found {found}, and ripgrep {expected}")
    return {search: median_ms(call) for search, call in calls(backend).items()}


def compare(scratch: Path, urls: dict[str, str]) -> dict[str, Row]:
    tree = unpack(scratch)
    rows = {"csearch": csearch(tree)}
    rows["ripgrep"], expected = ripgrep(tree)
    if "disk" in urls:
        backend, before = open_backend(f"disk://{tree}"), resident_bytes()
        seconds, grown = until_indexed(backend), resident_bytes() - before
        print(f"disk: indexed in {seconds:.0f} s, and {grown / 1e6:.0f} MB of memory", flush=True)
        rows["disk"] = measure("disk", backend, expected)
    for name, every in itertools.product(["SQLite", "Postgres"], [10, 1]):
        if name not in urls:
            continue
        url = urls[name] + ("&" if "?" in urls[name] else "?") + f"namespace=one-in-{every}"
        backend, rest, files, seconds = open_backend(url), pieces(tree, every), 0, 0.0
        while batch := list(itertools.islice(rest, 50_000)):
            files, seconds = files + len(batch), seconds + load(backend, batch)
        os.sync()
        label = f"{name}, {files:,} files"
        print(
            f"{label}: loaded in {seconds:.0f} s, indexed in {until_indexed(backend):.0f} s", end=""
        )
        print(f", and all its indexes take {stored_index_bytes(url) / 1e6:.0f} MB", flush=True)
        os.sync()
        rows[label] = measure(label, backend, expected if every == 1 else {})
    return rows
