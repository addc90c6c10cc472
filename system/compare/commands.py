"""A mixed job on CPython's library, `npm ci`, and the cost of a command, beside a bare shell.

It needs only Python's own library, so any user can run it: `commands.py [SHELL]...`, with the
binary in `AGENTFS_BINARY`.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from shells import SHELLS, Shell
from tables import table

ROUNDS = 3
JOB = {
    "commit": "git add -A && git -c user.name=A -c user.email=a@b commit -qm all",
    "status": "git status",
    "grep -r": "grep -rc import . >/dev/null",
    "compile": "/usr/bin/python3 -m compileall -qq asyncio email idlelib unittest",
    "cp -r": "cp -r test t2",
    "rm -r": "rm -r t2",
    "sed -i": "find asyncio email idlelib -name '*.py' -exec sed -i s/import/IMPORT/ {} +",
}
INSTALL = "npm ci --offline --no-audit --no-fund"
# The second also deletes what the first has installed.
INSTALLS = {"npm ci": INSTALL, "npm ci again": INSTALL}
PACKAGES = {"date-fns": "4.1.0", "eslint": "9.17.0", "express": "4.21.2", "typescript": "5.7.2"}

Rows = dict[str, dict[str, float]]


def milliseconds(run: Shell, command: str) -> float:
    start = time.perf_counter()
    if not run(command):
        return math.nan
    return 1000 * (time.perf_counter() - start)


def once(shell: str, original: Path, steps: Mapping[str, str]) -> dict[str, float]:
    project = original.with_name("project")
    shutil.copytree(original, project)
    (project / ".env").write_text("KEY=1\n")
    (project / ".gitignore").write_text(".env\n")
    subprocess.run(["git", "init", "-q", project], check=True)
    with SHELLS[shell](project) as run:
        run("true")
        os.sync()
        times = {name: milliseconds(run, command) for name, command in steps.items()}
    # Or the next round's history would have all of the content already.
    subprocess.run(["rm", "-rf", project, os.environ["XDG_DATA_HOME"]], check=True)
    return times | {"all": sum(times.values())}


def medians(original: Path, steps: Mapping[str, str], shells: list[str]) -> Rows:
    """Of rounds in which the shells take turns."""
    rounds = [{it: once(it, original, steps) for it in shells} for _ in range(ROUNDS)]
    return {
        shell: {step: statistics.median(it[shell][step] for it in rounds) for step in row}
        for shell, row in rounds[0].items()
    }


def library(scratch: Path) -> Path:
    skipped = shutil.ignore_patterns("site-packages", "__pycache__", "config-*")
    return shutil.copytree(sysconfig.get_path("stdlib"), scratch / "lib", ignore=skipped)


def package(scratch: Path) -> Path:
    """One with a lock file, whose packages are in the user's cache."""
    (directory := scratch / "package").mkdir()
    (directory / "package.json").write_text(json.dumps({"dependencies": PACKAGES}))
    subprocess.run(["npm", "install", "--silent"], cwd=directory, check=True)
    shutil.rmtree(directory / "node_modules")
    return directory


def start(scratch: Path, shells: list[str]) -> Rows:
    """For `true`, after a command has looked at every file."""
    rows: Rows = {shell: {} for shell in shells}
    for files in [10, 80_000]:
        project = scratch / f"start{files}"
        for number in range(files):
            (project / str(number // 50)).mkdir(parents=True, exist_ok=True)
            (project / str(number // 50) / str(number)).write_text("text\n")
        os.sync()
        for shell, row in rows.items():
            with SHELLS[shell](project) as run:
                run("find . -size +9 | wc -l")
                times = [milliseconds(run, "true") for _ in range(11)]
            row[f"{files:,} files"] = statistics.median(times)
    return rows


def report(scratch: Path, shells: list[str]) -> None:
    os.environ["XDG_DATA_HOME"] = str(scratch / "data")
    for original, steps in [(library(scratch), JOB), (package(scratch), INSTALLS)]:
        rows = medians(original, steps, shells)
        table("Milliseconds", rows)
        bare = rows.pop("bare")
        ratios = {name: {it: row[it] / bare[it] for it in row} for name, row in rows.items()}
        table("Times a bare shell", ratios)
    table("Milliseconds to run `true`", start(scratch, shells))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        report(Path(temporary), list(dict.fromkeys(["bare", *(sys.argv[1:] or SHELLS)])))
