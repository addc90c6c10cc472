"""The binary, under the official MCP clients, in the old protocol and the new."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import httpx2
import pytest
from conftest import provided
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

MODES = ["legacy", "auto"]
TOKEN = "a-token-for-the-tests"
AUTHENTICATED = f"\n[[server.tokens]]\ntoken = '{TOKEN}'\nvars = {{ user = 'ann' }}"
SHELL = "backend = 'shell:.'\ntools = { media_types = ['*'] }\n[server]\nshared = ['/']"
EACH_TOOL = [
    ("write_file", {"file_path": "/x.py", "content": "n = 1\n"}, "Wrote"),
    ("edit_file", {"file_path": "/x.py", "old_string": "1", "new_string": "2"}, "Made 1"),
    ("read_file", {"file_path": "/x.py"}, "1  n = 2"),
    ("ls", {"path": "/"}, "/x.py"),
    ("glob", {"pattern": "*.py"}, "/x.py"),
    ("grep", {"pattern": "n = 2"}, "/x.py"),
    ("execute", {"command": "cat x.py"}, "n = 2"),
    ("copy", {"source": "/x.py", "destination": "/y.py"}, "Copied"),
    ("move", {"source": "/y.py", "destination": "/z.py"}, "Moved"),
    ("delete", {"file_path": "/x.py"}, "Deleted"),
]
MEDIA = {"image": b"GIF89a\0\0;", "audio": b"ID3\4\0\0", "resource": b"%PDF-1.7\n%%EOF"}


def over_stdio(tmp_path, *flags):
    binary, env = provided("AGENTFS_BINARY"), {"HOME": str(tmp_path / "home")}
    return StdioServerParameters(command=binary, args=[*flags, "mcp"], cwd=tmp_path, env=env)


@contextlib.contextmanager
def serving(tmp_path, config):
    """Gives the URL of `agentfs serve`."""
    (tmp_path / "c.toml").write_text(config)
    command = [provided("AGENTFS_BINARY"), "--config", "c.toml", "serve", "--listen", "127.0.0.1:0"]
    env = {"HOME": str(tmp_path / "home")}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True) as it:
        try:
            said = it.stderr.readline()
            assert "listening on " in said
            yield said.split()[-1] + "/mcp"
        finally:
            it.terminate()


@contextlib.asynccontextmanager
async def connected(tmp_path, config, transport, **options):
    if transport == "stdio":
        (tmp_path / "c.toml").write_text(config)
        async with Client(over_stdio(tmp_path, "--config", "c.toml"), **options) as client:
            yield client
        return
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with serving(tmp_path, config + AUTHENTICATED) as url:
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http), **options) as client,
        ):
            yield client


def node(*arguments, script=None, **env):
    ran = subprocess.run(
        [provided("AGENTFS_TEST_NODE"), *arguments],
        cwd=provided("AGENTFS_TEST_MCP_CLIENTS"),
        env={"PATH": os.environ["PATH"], **env},
        input=script,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.fixture
def media(tmp_path):
    for kind, content in MEDIA.items():
        (tmp_path / kind).write_bytes(content)


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("mode", MODES)
async def test_each_tool_works_and_media_comes_as_content(tmp_path, media, mode, transport):
    async with connected(tmp_path, SHELL, transport, mode=mode) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        assert {it.name for it in (await client.list_tools()).tools} == {it[0] for it in EACH_TOOL}
        for name, arguments, expected in EACH_TOOL:
            result = await client.call_tool(name, arguments)
            assert not result.is_error and expected in result.content[0].text
        for kind in MEDIA:
            result = await client.call_tool("read_file", {"file_path": kind})
            assert result.content[0].type == kind


@pytest.mark.parametrize("mode", ["sdk-1", *MODES])
def test_the_typescript_clients_use_each_tool_over_http(tmp_path, media, mode):
    calls = [it[:2] for it in EACH_TOOL] + [("read_file", {"file_path": it}) for it in MEDIA]
    script = (Path(__file__).parent / "typescript/call_tools.mjs").read_text()
    with serving(tmp_path, SHELL + AUTHENTICATED) as url:
        job = json.dumps({"url": url, "token": TOKEN, "mode": mode, "calls": calls})
        seen = json.loads(node("--input-type=module", script=script, JOB=job))

    assert (seen["protocol"] >= "2026") == (mode == "auto")
    assert set(seen["tools"]) == {it[0] for it in EACH_TOOL}
    assert not any(result["isError"] for result in seen["results"])
    blocks = [result["content"][0] for result in seen["results"]]
    for (_, _, expected), block in zip(EACH_TOOL, blocks, strict=False):
        assert expected in block["text"]
    assert [block["type"] for block in blocks[len(EACH_TOOL) :]] == list(MEDIA)


# The suite's other scenarios need prompts, resources, logging, or tools that it names itself. Its
# test of DNS rebinding is for a server that has no token.
@pytest.mark.parametrize(
    "scenario", ["server-initialize", "ping", "tools-list", "tools-call-error"]
)
def test_mcps_conformance_suite_passes(tmp_path, scenario):
    suite = "node_modules/@modelcontextprotocol/conformance/dist/index.js"
    with_token = (Path(__file__).parent / "typescript/with_token.mjs").as_uri()
    with serving(tmp_path, "backend = 'state:'" + AUTHENTICATED) as url:
        arguments = ["server", "--url", url, "--scenario", scenario]
        report = node("--import", with_token, suite, *arguments, TOKEN=TOKEN)
    assert re.search(r"Passed: [1-9]\d*/\d+, 0 failed", report), report


ASKING = """
backend = "disk:."
permissions = [{ operations = ["write"], paths = ["/**"], mode = "interrupt" }]
[server]
shared = ["/"]
"""


@pytest.mark.parametrize(
    ("transport", "mode"), [("stdio", "legacy"), ("stdio", "auto"), ("http", "auto")]
)
async def test_a5_interrupt_asks_the_user(tmp_path, transport, mode):
    asked = []

    async def answer(_, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept" if "/yes" in params.message else "decline")

    options = {"mode": mode, "elicitation_callback": answer}
    async with connected(tmp_path, ASKING, transport, **options) as client:
        for name in ["yes", "no"]:
            result = await client.call_tool("write_file", {"file_path": name, "content": ""})
            assert result.is_error == (name == "no") != (tmp_path / name).exists()
    assert asked == ["Let the agent write /yes?", "Let the agent write /no?"]


async def test_q4_the_old_protocol_has_nobody_to_ask_over_http(tmp_path):
    async def accept(*_):
        return types.ElicitResult(action="accept")

    options = {"mode": "legacy", "elicitation_callback": accept}
    async with connected(tmp_path, ASKING, "http", **options) as client:
        result = await client.call_tool("write_file", {"file_path": "yes", "content": ""})
    assert result.is_error and "approval" in result.content[0].text
    assert not (tmp_path / "yes").exists()


@pytest.mark.parametrize("mode", MODES)
async def test_m9_a_server_started_above_home_serves_the_clients_root(tmp_path, mode):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/a").write_text("mine")

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=(tmp_path / "project").as_uri())])

    (tmp_path / "home").mkdir()
    async with Client(over_stdio(tmp_path), mode=mode, list_roots_callback=roots) as client:
        await client.list_tools()
        result = await client.call_tool("read_file", {"file_path": "/workspace/a"})
        assert result.content[0].text == "1  mine"
