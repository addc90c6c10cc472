"""The binary, under the official MCP client, in the old protocol and the new."""

import os

import pytest
from conftest import unavailable
from mcp import Client, StdioServerParameters, types

MODES = ["legacy", "auto"]


def server(tmp_path, *flags):
    binary = os.environ.get("AGENTFS_BINARY") or unavailable("AGENTFS_BINARY is not set")
    env = {"HOME": str(tmp_path / "home")}
    return StdioServerParameters(command=binary, args=[*flags, "mcp"], cwd=tmp_path, env=env)


@pytest.mark.parametrize("mode", MODES)
async def test_each_tool_works_and_media_comes_as_content(tmp_path, mode):
    for name, content in [("i", b"GIF89a\0\0;"), ("a", b"ID3\4\0\0"), ("d", b"%PDF-1.7\n%%EOF")]:
        (tmp_path / name).write_bytes(content)
    (tmp_path / "c.toml").write_text("backend = 'shell:.'\ntools = { media_types = ['*'] }")
    async with Client(server(tmp_path, "--config", "c.toml"), mode=mode) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        steps = [
            ("write_file", {"file_path": "/x.py", "content": "n = 1\n"}, "Wrote"),
            ("edit_file", {"file_path": "/x.py", "old_string": "1", "new_string": "2"}, "Made 1"),
            ("read_file", {"file_path": "/x.py"}, "1  n = 2"),
            ("ls", {"path": "/"}, "/x.py"),
            ("glob", {"pattern": "*.py"}, "/x.py"),
            ("grep", {"pattern": "n = 2"}, "/x.py"),
            ("execute", {"command": "cat x.py"}, "n = 2"),
            ("delete", {"file_path": "/x.py"}, "Deleted"),
        ]
        assert {it.name for it in (await client.list_tools()).tools} == {it[0] for it in steps}
        for name, arguments, expected in steps:
            result = await client.call_tool(name, arguments)
            assert not result.is_error and expected in result.content[0].text
        for name, kind in [("i", "image"), ("a", "audio"), ("d", "resource")]:
            result = await client.call_tool("read_file", {"file_path": name})
            assert result.content[0].type == kind


@pytest.mark.parametrize("mode", MODES)
async def test_a5_interrupt_asks_the_user(tmp_path, mode):
    rule = '{ operations = ["write"], paths = ["/**"], mode = "interrupt" }'
    (tmp_path / "c.toml").write_text(f'backend = "disk:."\npermissions = [{rule}]')
    asked = []

    async def answer(_, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept" if "/yes" in params.message else "decline")

    config = server(tmp_path, "--config", "c.toml")
    async with Client(config, mode=mode, elicitation_callback=answer) as client:
        for name in ["yes", "no"]:
            result = await client.call_tool("write_file", {"file_path": name, "content": ""})
            assert result.is_error == (name == "no") != (tmp_path / name).exists()
    assert asked == ["Let the agent write /yes?", "Let the agent write /no?"]


@pytest.mark.parametrize("mode", MODES)
async def test_m9_a_server_started_above_home_serves_the_clients_root(tmp_path, mode):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/a").write_text("mine")

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=(tmp_path / "project").as_uri())])

    (tmp_path / "home").mkdir()
    async with Client(server(tmp_path), mode=mode, list_roots_callback=roots) as client:
        await client.list_tools()
        result = await client.call_tool("read_file", {"file_path": "/workspace/a"})
        assert result.content[0].text == "1  mine"
