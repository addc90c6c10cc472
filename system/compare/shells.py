"""The ways to run a command in a project: bare, under agentfs, and under its peers."""

import contextlib
import functools
import importlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from server import serve

# It says whether the command succeeded.
Shell = Callable[[str], bool]
RULE = """[[permissions]]
operations = ['read', 'write']
paths = ['/workspace/**/.env']
mode = 'deny'"""
# With no rule at all, there would be nothing to guard.
LEAST = """history.enabled = false
permissions = [{operations = ['write'], paths = ['/workspace/closed'], mode = 'deny'}]"""
NO_SAFEGUARDS = ["--show-secrets", "--allow-autorun"]


def succeeds(words: list[str], project: Path) -> bool:
    return subprocess.run(words, cwd=project, capture_output=True, check=False).returncode == 0


@contextlib.contextmanager
def bare(project: Path) -> Iterator[Shell]:
    yield lambda command: succeeds(["bash", "-c", command], project)


@contextlib.contextmanager
def agentfs(
    way: str, project: Path, settings: str = RULE, flags: Sequence[str] = ()
) -> Iterator[Shell]:
    config = project.with_suffix(".toml")
    config.write_text(f"project.mounts = '{way}'\n{settings}")
    with serve("--project", str(project), "--config", str(config), *flags) as server:

        def run(command: str) -> bool:
            (reply,) = server.call(("execute", {"command": command, "timeout": 600}))
            return reply.endswith("[exit code 0]") and "[Refused" not in reply

        yield run


@contextlib.contextmanager
def sandlock(project: Path) -> Iterator[Shell]:
    """With copy-on-write, which is how it lets a command be taken back."""
    installed = project.with_name("sandlock")
    if not installed.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(installed)]
        subprocess.run([*pip, "sandlock==0.9.0"], check=True)
        sys.path.append(str(installed))
    sandbox = importlib.import_module("sandlock").Sandbox(
        fs_readable=["/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev"],
        fs_writable=[str(project), str(Path.home()), "/dev/null"],
        fs_denied=[str(project / ".env")],
        workdir=str(project),
        cwd=str(project),
    )
    yield lambda command: bool(sandbox.run(["bash", "-c", command], timeout=120).success)


@contextlib.contextmanager
def sandbox_runtime(project: Path) -> Iterator[Shell]:
    """Its command, which starts Node each time. It has no undo. It needs socat and ripgrep."""
    installed = project.with_name("srt")
    if not installed.exists():
        npm = ["npm", "install", "--silent", "--prefix", str(installed)]
        subprocess.run([*npm, "@anthropic-ai/sandbox-runtime@0.0.84"], check=True)
    paths = {"denyRead": [".env"], "allowWrite": [".", "~"], "denyWrite": []}
    files = {**paths, "allowGitConfig": True}
    settings = installed / "settings.json"
    network: dict[str, list[str]] = {"allowedDomains": [], "deniedDomains": []}
    settings.write_text(json.dumps({"filesystem": files, "network": network}))
    srt = [str(installed / "node_modules/.bin/srt"), "--settings", str(settings), "-c"]
    yield lambda command: succeeds([*srt, command], project)


SHELLS: dict[str, Callable[[Path], AbstractContextManager[Shell]]] = {
    "bare": bare,
    "guard": functools.partial(agentfs, "guard"),
    "guard alone": functools.partial(agentfs, "guard", settings=LEAST, flags=NO_SAFEGUARDS),
    "FUSE": functools.partial(agentfs, "fuse"),
    "sync": functools.partial(agentfs, "sync"),
    "sandlock": sandlock,
    "sandbox-runtime": sandbox_runtime,
}
