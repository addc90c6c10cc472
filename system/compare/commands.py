"""A mixed job on CPython's library, in a plain sandbox and confined. Also the cost of a command."""

import os
import shutil
import statistics
import sysconfig
import time
from pathlib import Path

from server import Server, serve

ROUNDS = 3
STEPS = {
    "commit": "git init -q && git add -A && git -c user.name=A -c user.email=a@b commit -qm all",
    "status": 'test -z "$(git status --short)"',
    "grep -r": "grep -rq --exclude-dir=.git quokka_reconcile . ; test $? = 1",
    "compile": "/usr/bin/python3 -m compileall -qq -x 'bad|lib2to3/tests/data' lib",
    "copy": "cp -r lib copy",
    "remove": "rm -r copy",
}
RULE = """[[permissions]]
operations = ['read', 'write']
paths = ['/workspace/**/.env']
mode = 'deny'"""
LASTING = "backend = 'sandbox:{}?lasting=true'\nconfine_commands = true\n"
NO_SAFEGUARDS = "show_secrets = true\nallow_autorun = true\n"
# Each is a config file. Its sandbox's directory goes in the braces.
LAYOUTS = {
    "plain": NO_SAFEGUARDS + "backend = 'sandbox:{}'",
    "no policy": NO_SAFEGUARDS
    + "backend = 'sandbox:{}'\nconfine_commands = true\nmounts = {{'/m/' = 'state:'}}",
    "FUSE": "backend = 'sandbox:{}?mounts=fuse'\nconfine_commands = true\n" + RULE,
    "FUSE, lasting": LASTING + RULE,
    "FUSE, lasting, history": LASTING + "history = {{}}\n" + RULE,
    "sync": "backend = 'sandbox:{}?mounts=sync'\nconfine_commands = true\n" + RULE,
}


def seconds(server: Server, command: str) -> float:
    start = time.perf_counter()
    (reply,) = server.call(("execute", {"command": command, "timeout": 600}))
    if not reply.endswith("[exit code 0]") or "[Refused" in reply:
        raise SystemExit(f"{command}: {reply}")
    return time.perf_counter() - start


def config(layout: str, workspace: Path) -> str:
    file = workspace.with_suffix(".toml")
    file.write_text(LAYOUTS[layout].format(workspace))
    return str(file)


def job_once(layout: str, workspace: Path) -> dict[str, float]:
    skipped = shutil.ignore_patterns("site-packages", "__pycache__", "config-*")
    shutil.copytree(sysconfig.get_path("stdlib"), workspace / "lib", ignore=skipped)
    os.environ["XDG_DATA_HOME"] = str(workspace.with_name("data"))
    os.sync()
    with serve("--config", config(layout, workspace)) as server:
        times = {name: seconds(server, command) for name, command in STEPS.items()}
    # Or the next round's history would have all of the content already.
    shutil.rmtree(os.environ["XDG_DATA_HOME"], ignore_errors=True)
    shutil.rmtree(workspace)
    return times | {"all": sum(times.values())}


def job(scratch: Path, layouts: list[str]) -> dict[str, dict[str, float]]:
    """Milliseconds, as the median of rounds in which the layouts take turns."""
    rounds = [{it: job_once(it, scratch / "job") for it in layouts} for _ in range(ROUNDS)]
    return {
        layout: {step: 1000 * statistics.median(it[layout][step] for it in rounds) for step in row}
        for layout, row in rounds[0].items()
    }


def start(scratch: Path) -> dict[str, dict[str, float]]:
    """Milliseconds for `true`, after a command has looked at every file."""
    rows: dict[str, dict[str, float]] = {layout: {} for layout in LAYOUTS}
    for files in [10, 80_000]:
        workspace = scratch / f"start{files}"
        for number in range(files):
            (workspace / str(number // 50)).mkdir(parents=True, exist_ok=True)
            (workspace / str(number // 50) / str(number)).write_text("text\n")
        os.sync()
        for layout, row in rows.items():
            with serve("--config", config(layout, workspace)) as server:
                seconds(server, "find . -size +9 | wc -l")
                times = [seconds(server, "true") for _ in range(11)]
            row[f"{files:,} files"] = 1000 * statistics.median(times)
    return rows
