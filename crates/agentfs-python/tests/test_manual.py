"""The examples in the README and the manual, as a reader would follow them.

Each page starts in a new small project. Its blocks are taken in order, in one shell:

- `sh` must succeed. A `console` block has commands after `$ `, and what they must print, in which
  `…` stands for anything on one line. A block that only installs or builds is passed over.
- `toml` that starts with a comment such as `# fleet.toml` is saved under that name. Each must be
  a config that agentfs can read, unless its comment names a file of another program's.
- `json` and `python` must parse. `rust` is compiled by the crate `agentfs-system`.

Port 8080 becomes a free one, any image becomes the tests' own, and `$DATABASE_URL` is a Postgres.
"""

import ast
import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import tomllib
import uuid
from pathlib import Path

import pytest
from conftest import provided, require, service, unavailable

ROOT = Path(__file__).parents[3]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
# These change the machine or another program, or take minutes.
INSTALLERS = {"sudo", "cargo", "pip", "pipx", "uvx", "tar", "claude", "codex", "gemini", "code"}
OTHERS_FILES = {"Cargo.toml", "~/.codex/config.toml"}
ELSEWHERE = r"\w://(?!/|localhost:8080|127.0.0.1:8080)|\b(e2b|daytona|agentcore|langsmith):|via=ssh"
END_OF_COMMAND = "\x1e"
PROJECT = r"""
git config --global user.name Ann && git config --global user.email ann@example.com
mkdir docs src
echo '# Shop' > README.md
echo 'Refunds are made within 14 days.' > docs/refunds.md
echo 'Orders ship in two days.' > docs/shipping.md
echo 'fn main() {}' > src/main.rs
git init -q && git add -A && git commit -qm first
"""


def blocks(page):
    text = (ROOT / page).read_text()
    return re.findall(r"^```(\w*)\S*\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def file_name(toml):
    return (named := re.match(r"# (\S+\.toml)\n", toml)) and named[1]


def only_installs(script):
    lines = script.replace("\\\n", "").splitlines()
    return all(line.split()[0] in INSTALLERS for line in lines if line and line[0] != "#")


def steps(page):
    """Each command, with what it must print, or `None` if that is not shown."""
    for language, text in blocks(page):
        if language == "toml" and (name := file_name(text)) and name not in OTHERS_FILES:
            yield f"printf %s {shlex.quote(text)} > {name}", None
        elif language == "sh" and not only_installs(text):
            yield text, None
        elif language == "console":
            yield from re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", text, re.MULTILINE)


@pytest.fixture
def shell(tmp_path):
    """Runs a script in the project, and then ends whatever that has left running."""
    project = tmp_path / "shop"
    project.mkdir()
    path = f"{Path(provided('AGENTFS_BINARY')).parent}:{os.environ['PATH']}"
    environment = {"PATH": path, "HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}

    def run(script, **variables):
        with open(tmp_path / "output", "w+") as output:
            bash = subprocess.Popen(
                ["bash", "-ec", script],
                cwd=project,
                env=environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                bash.wait(120)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(bash.pid, signal.SIGTERM)
            output.seek(0)
            return bash.returncode, output.read()

    assert run(PROJECT) == (0, "")
    return run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))])
def test_shell_examples(page, shell):
    commands, outputs = zip(*steps(page), strict=True)
    # An example of a refusal shows what it prints, and may fail.
    script = "".join(
        f"{{ {command}\n}}{' || :' if shown else ''}\nprintf {END_OF_COMMAND}\n"
        for command, shown in zip(commands, outputs, strict=True)
    )
    # An example that is run must reach only what the test has started, and install nothing.
    assert not re.search(ELSEWHERE, script), "use $DATABASE_URL, localhost:8080 or a local backend"
    assert not INSTALLERS & set(re.findall(r"^(?:{ )?(\w+) ", script, re.MULTILINE))
    variables = {}
    if "$DATABASE_URL" in script:
        variables["DATABASE_URL"] = f"{service('postgres')}?schema=manual_{uuid.uuid4().hex}"
        script = script.replace("$DATABASE_URL?", "$DATABASE_URL&")
    if "docker:" in script or "--image" in script:
        variables["DOCKER_HOST"] = service("docker")
        script = re.sub(r"(--image |image ?= ?\"?)[\w.:-]+", r"\1gnu", script)
    if "--project" in script or "sandbox:" in script:
        require("bwrap")
    if re.search(r" (mount|doctor)\b", script) and not os.access("/dev/fuse", os.W_OK):
        unavailable("FUSE cannot be used")

    status, printed = shell(script.replace("8080", free_port()), **variables)
    printed = printed.split(END_OF_COMMAND)
    assert status == 0, f"{commands[len(printed) - 1]}\n{printed[-1]}"
    for command, shown, actual in zip(commands, outputs, printed, strict=False):
        if shown is not None:
            pattern = ".*".join(map(re.escape, shown.strip().split("…")))
            assert re.fullmatch(pattern, actual.strip()), f"{command}\n{actual}"


@pytest.mark.parametrize("page", PAGES)
def test_other_examples_and_links(page, shell):
    compiled = (ROOT / "system/src/lib.rs").read_text()
    for language, text in blocks(page):
        assert language in {"sh", "console", "toml", "json", "python", "rust", "text"}, text
        if language == "json":
            json.loads(text)
        elif language == "python":
            ast.parse(text)
        elif language == "rust":
            assert f'"{page}"' in compiled
        elif language == "toml":
            tomllib.loads(text)
            if file_name(text) not in OTHERS_FILES:
                # The whole file is read before the flag is refused, and nothing is opened.
                variables = dict.fromkeys(re.findall(r"\$\{(\w+)", text), "state:")
                command = "agentfs --config c.toml --network ls"
                _, said = shell(f"printf %s {shlex.quote(text)} > c.toml; {command}", **variables)
                assert "--network is for --project" in said, text

    prose = re.sub(r"^```.*?^```$", "", (ROOT / page).read_text(), flags=re.MULTILINE | re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]
            assert anchor in anchors, f"{file}#{anchor}"
