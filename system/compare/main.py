"""The wheel beside deepagents and ripgrep. Run it with `cargo xtask bench`."""

import argparse
import asyncio
import contextlib
import os
import sqlite3
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import commands
import contention
import corpus
import documents
import fleet
import history
import linux
import moves
import shells
import stress
from agentfs_deepagents import open_backend
from deepagents.backends import FilesystemBackend, StoreBackend
from deepagents.backends.protocol import BackendProtocol
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from operations import check_equal, either_and_rare, load, measure, median_ms
from tables import number, table

# Each of our backends, and the one of deepagents' that it is held against.
RIVALS = {"state": "memory", "disk": "disk"} | dict.fromkeys(
    ["SQLite", "Postgres", "Redis", "S3"], "Postgres"
)


def urls(scratch: Path) -> dict[str, str]:
    run, minio = uuid.uuid4().hex, urlsplit(os.environ["AGENTFS_TEST_MINIO"])
    os.environ["AWS_ACCESS_KEY_ID"] = minio.username or ""
    os.environ["AWS_SECRET_ACCESS_KEY"] = minio.password or ""
    (scratch / "disk").mkdir()
    return {
        "state": "state:",
        "disk": f"disk://{scratch}/disk",
        "SQLite": f"sqlite://{scratch}/files.db",
        "Postgres": f"{os.environ['AGENTFS_TEST_POSTGRES']}?namespace={run}",
        "Redis": f"{os.environ['AGENTFS_TEST_REDIS']}?namespace={run}",
        "S3": f"s3://agentfs/{run}?endpoint=http://{minio.hostname}:{minio.port}",
    }


def against_ripgrep(url: str, directory: Path) -> None:
    """In turns, so that both meet the same noise."""
    ours = [os.environ["AGENTFS_BINARY"], "--backend", url, "grep", corpus.RARE]
    theirs = ["rg", "-Fn", corpus.RARE, str(directory)]
    backend = open_backend(url)
    rounds = [
        (
            median_ms(lambda: subprocess.check_output(theirs), 0.3),
            median_ms(lambda: backend.grep(corpus.RARE), 0.3),
            median_ms(lambda: subprocess.check_output(ours), 0.3),
        )
        for _ in range(7)
    ]
    rg, call, binary = (number(sorted(column)[3]) for column in zip(*rounds, strict=True))
    print(f"Rare grep on disk: `rg -Fn` {rg} ms, the call {call} ms, `agentfs grep` {binary} ms")


def compare(scratch: Path, chosen: list[str], scale: bool) -> None:
    files, where = corpus.build(), urls(scratch)
    size = sum(len(content) for _, content in files)
    print(f"{len(files):,} files, {size / 1e6:.0f} MB", flush=True)
    backends = {name: open_backend(where[name]) for name in chosen}
    ours, answers, either = {}, {}, {}
    backend: BackendProtocol
    for name, backend in backends.items():
        print(f"Loading {name}: {load(backend, files):.1f} s", flush=True)
        os.sync()
        if name == "S3":
            start = time.perf_counter()
            cut = " (cut at its deadline)" if backend.grep(corpus.RARE).truncated else ""
            print(f"Rare grep on S3, cold cache: {time.perf_counter() - start:.1f} s{cut}")
        if name == "disk":
            linux.until_indexed(backends[name])
        ours[name], answers[name] = measure(backend)
        either[name] = either_and_rare(backends[name])
    if "SQLite" in chosen:
        with contextlib.closing(sqlite3.connect(scratch / "files.db")) as database:
            (signatures,) = database.execute("SELECT sum(length(signature)) FROM files").fetchone()
        print(f"Signatures: {signatures / size:.1%} of the content")
    if "disk" in chosen:
        against_ripgrep(where["disk"], scratch / "disk")

    theirs = {}
    with PostgresStore.from_conn_string(os.environ["AGENTFS_TEST_POSTGRES"]) as postgres:
        postgres.setup()
        for rival in dict.fromkeys(RIVALS[name] for name in chosen):
            if rival == "disk":
                backend = FilesystemBackend(scratch / "disk", virtual_mode=True)
            else:
                store = InMemoryStore() if rival == "memory" else postgres
                backend = StoreBackend(namespace=lambda _: (scratch.name,), store=store)
                print(f"Loading deepagents {rival}: {load(backend, files):.1f} s", flush=True)
            theirs[rival], expected = measure(backend)
            for name in chosen:
                if RIVALS[name] == rival:
                    check_equal(name, answers[name], expected, files)

    table("Milliseconds", ours | {f"deepagents {name}": row for name, row in theirs.items()})
    faster = {
        name: {it: theirs[RIVALS[name]][it] / row[it] for it in row} for name, row in ours.items()
    }
    table("Times faster", faster)
    table("Milliseconds, through the tool", either)
    if scale:
        grown = {
            name: stress.grow(backends[name], files, ours[name]) for name in chosen if name != "S3"
        }
        table("Times longer at ten times the corpus", grown)
        peaks = [
            f"{name} {stress.search_memory(where[name])} MB" for name in grown if name != "state"
        ]
        print(f"\nPeak memory of a search there: {', '.join(peaks)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(RIVALS), default=list(RIVALS))
    parser.add_argument("--scale", action="store_true", help="also at ten times the corpus")
    parser.add_argument("--soak", action="store_true", help="instead, 64 agents for a minute")
    parser.add_argument("--contention", action="store_true", help="instead, writers and rules")
    parser.add_argument("--moves", action="store_true", help="instead, a tree of 10,000 files")
    parser.add_argument("--commands", action="store_true", help="instead, confined commands")
    parser.add_argument("--history", action="store_true", help="instead, history and drafts")
    parser.add_argument("--linux", action="store_true", help="instead, searches of 1.3 GB")
    parser.add_argument("--fleet", action="store_true", help="instead, HTTP and 10,000 tenants")
    parser.add_argument("--documents", action="store_true", help="instead, PDFs")
    arguments = parser.parse_args()
    if arguments.soak:
        print(asyncio.run(stress.soak(os.environ["AGENTFS_TEST_POSTGRES"], 60)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.contention:
            where = urls(Path(scratch))
            rows = {it: contention.measure(where[it], Path(scratch)) for it in arguments.only}
            table("Milliseconds", rows)
        elif arguments.commands:
            commands.report(Path(scratch), list(shells.SHELLS))
        elif arguments.history:
            table("Microseconds for an edit", history.edits(Path(scratch)))
            table("Milliseconds", history.steps(Path(scratch)))
        elif arguments.linux:
            where = urls(Path(scratch))
            rows = linux.compare(Path(scratch), {it: where[it] for it in arguments.only})
            table("Milliseconds", rows)
            rg = rows.pop("ripgrep")
            faster = {name: {it: rg[it] / row[it] for it in row} for name, row in rows.items()}
            table("Times faster than ripgrep", faster)
        elif arguments.fleet:
            postgres = os.environ["AGENTFS_TEST_POSTGRES"]
            table("Milliseconds for a call", fleet.calls(Path(scratch), postgres))
            table("Megabytes", fleet.tenants(Path(scratch), postgres))
            table("The store commands", fleet.store_commands(Path(scratch), postgres))
        elif arguments.documents:
            by_producer, lines = documents.extraction(Path(scratch), documents.fetch(Path(scratch)))
            table("Beside pdftotext", by_producer)
            one, other = (urls(Path(tempfile.mkdtemp(dir=scratch))) for _ in range(2))
            pairs = {it: (one[it], other[it]) for it in arguments.only}
            table("Milliseconds", documents.searches(Path(scratch), lines, pairs))
        elif arguments.moves:
            where = urls(Path(scratch))
            table("Milliseconds", {it: moves.measure(where[it]) for it in arguments.only})
        else:
            compare(Path(scratch), arguments.only, arguments.scale)


if __name__ == "__main__":
    main()
