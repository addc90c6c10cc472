"""Our own tools: called plainly, from LangChain, and in the place of a Deep Agent's."""

import json

import pytest
from agentfs_deepagents import Tools, ToolsMiddleware, langchain_tools, open_backend, open_config
from deepagents import FilesystemPermission, create_deep_agent
from deepagents.backends import StateBackend
from langchain_core.messages import AIMessage, ToolMessage
from test_agent import Scripted, run

GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00;"


async def test_a_backend_moves_and_copies(url):
    backend = open_backend(url)
    backend.upload_files([("/a/x", b"\0\xff"), ("/a/y", b"")])
    assert backend.move("/a", "/b").files == 2
    assert (await backend.acopy("/b/x", "/c")).path == "/c"
    assert "already exists" in backend.copy("/b/y", "/c").error
    assert (await backend.amove("/c", "/b/y", overwrite=True)).error is None
    assert backend.download_files(["/b/y"])[0].content == b"\0\xff"


async def test_a_plain_call_never_raises():
    tools = Tools(open_backend("state:"), read_tail=True)
    assert not tools.call("write_file", '{"file_path": "/a", "content": "1\\n2\\n"}').is_error
    assert (await tools.acall("read_file", {"file_path": "/a", "tail": 1})).text == "2  2"
    for name, arguments in [("nope", {}), ("ls", "{"), ("ls", {"path": b"/"}), ("ls", "\ud800")]:
        assert tools.call(name, arguments).is_error
    assert tools.definitions("openai")[0]["function"]["name"] == "ls"


def test_wrong_options_raise_and_a_config_file_gives_its_own(tmp_path):
    config = tmp_path / "c.toml"
    config.write_text(f"audit.file = '{tmp_path}/log'\n[tools]\nallow = ['ls']\nadd = ['move']")
    tools = langchain_tools(Tools(open_config(config), add=["copy"]))
    assert [tool.name for tool in tools] == ["ls", "move", "copy"]
    tools[0].invoke({"type": "tool_call", "name": "ls", "id": "call7", "args": {}})
    assert json.loads((tmp_path / "log").read_text())["trace_id"] == "call7"

    for options, says in [({"add": ["mv"]}, "no tool"), ({"depth": 1}, "unknown field `depth`")]:
        with pytest.raises(ValueError, match=says):
            Tools(open_backend("state:"), **options)
    with pytest.raises(TypeError, match="open_backend"):
        ToolsMiddleware(StateBackend())


def test_langchain_gets_media_as_blocks_and_failures_as_errors():
    backend = open_backend("state:")
    backend.upload_files([("/i", GIF)])
    [read] = langchain_tools(Tools(backend, allow=["read_file"]))
    found, missing = (
        read.invoke({"type": "tool_call", "name": read.name, "id": "1", "args": {"path": path}})
        for path in ["/i", "/none"]
    )
    assert [(it["type"], it["mime_type"]) for it in found.content] == [("image", "image/gif")]
    assert (missing.status, found.status) == ("error", "success")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_middleware_takes_the_place_of_the_file_tools(asynchronous):
    backend = open_backend("state:", namespace=lambda runtime: (runtime.context.user,))
    edit = {
        "old_string": "1",
        "new_string": "3",
        "more_edits": [{"old_string": "2", "new_string": "4"}],
    }
    steps = [
        ("fetch_log", {}, "/large_tool_results/call0"),
        ("grep", {"pattern": r"y 1234\d$", "regex": True, "context": 1}, "entry 12339"),
        ("write_file", {"file_path": "/a", "content": "1\n"}, "Wrote"),
        ("write_file", {"file_path": "/a", "content": "2\n", "append": True}, "Appended"),
        ("edit_file", {"file_path": "/a", **edit}, "Made 2"),
        ("move", {"source": "/a", "destination": "/b"}, "Moved"),
        ("read_file", {"file_path": "/b"}, "1  3\n2  4"),
    ]
    options = {"asynchronous": asynchronous, "middleware": [ToolsMiddleware(backend)]}
    replies = run(backend, [step[:2] for step in steps], **options)
    for (_, _, expected), reply in zip(steps, replies, strict=True):
        assert expected in reply
    assert "not found" in run(backend, [steps[-1][:2]], user="bob", **options)[0]


def test_of_two_changes_in_one_message_that_meet_only_the_first_is_made():
    backend = open_backend("state:")
    backend.write("/a", "old")
    calls = [
        ("copy", {"source": "/a", "destination": "/b"}),
        ("copy", {"source": "/a", "destination": "/c"}),
        ("write_file", {"file_path": "/a", "content": "new"}),
        ("write_file", {"file_path": "/d", "content": "new"}),
        ("read_file", {"file_path": "/a"}),
    ]
    calls = [{"name": name, "args": args, "id": str(n)} for n, (name, args) in enumerate(calls)]
    model = Scripted(messages=iter([AIMessage("", tool_calls=calls), AIMessage("done")]))
    agent = create_deep_agent(model, backend=backend, middleware=[ToolsMiddleware(backend)])
    replies = agent.invoke({"messages": [("user", "go")]})["messages"]
    assert [
        it.tool_call_id for it in replies if isinstance(it, ToolMessage) and it.status == "error"
    ] == ["2"]
    assert backend.read("/c").file_data["content"] == "old"


def test_the_middleware_adds_nothing_to_a_list_of_allowed_tools(tmp_path):
    config = tmp_path / "c.toml"
    config.write_text("tools.allow = ['ls']")
    for middleware in [
        ToolsMiddleware(open_config(config)),
        ToolsMiddleware(open_backend("state:"), allow=["ls"]),
    ]:
        assert [tool.name for tool in middleware.tools] == ["ls"]


def test_an_agents_permissions_bind_our_tools_too():
    backend = open_backend("state:")
    backend.write("/app/secret", "key")
    rule = FilesystemPermission(operations=["read"], paths=["/app/secret"], mode="deny")
    calls = [
        ("read_file", {"file_path": "/app/secret"}),
        ("move", {"source": "/app", "destination": "/out"}),
    ]
    replies = run(backend, calls, middleware=[ToolsMiddleware(backend)], permissions=[rule])
    assert all(reply.startswith("Error") for reply in replies)
    assert backend.read("/app/secret").error is None
    rule.mode = "interrupt"
    with pytest.raises(ValueError, match="interrupt"):
        run(backend, calls, middleware=[ToolsMiddleware(backend)], permissions=[rule])


def test_each_thread_is_a_conversation_of_its_own():
    backend = open_backend("state:")
    middleware = [ToolsMiddleware(backend, refuse_stale_writes=True)]
    write = [("write_file", {"file_path": "/a", "content": "x"})]
    replies = [run(backend, write, thread=it, middleware=middleware)[0] for it in "aaba"]
    assert ["has changed since" in reply for reply in replies] == [False, False, False, True]
