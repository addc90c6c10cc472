"""Real graphs, with a script in place of the model."""

import asyncio
from dataclasses import dataclass

import pytest
from agentfs_deepagents import open_backend, open_config
from deepagents import FilesystemPermission, create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


@dataclass
class Context:
    user: str


def fetch_log() -> str:
    """Fetch the log."""
    return "".join(f"entry {n}\n" for n in range(20_000))


def run(backend, calls, *, asynchronous=False, user="ann", thread="t", **options):
    """Gives the reply to each call."""
    turns = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call{n}"}])
        for n, (name, args) in enumerate(calls)
    ]
    model = Scripted(messages=iter([*turns, AIMessage("done")]))
    agent = create_deep_agent(
        model, tools=[fetch_log], backend=backend, context_schema=Context, **options
    )
    request, config = {"messages": [("user", "go")]}, {"configurable": {"thread_id": thread}}
    if asynchronous:
        state = asyncio.run(agent.ainvoke(request, config, context=Context(user)))
    else:
        state = agent.invoke(request, config, context=Context(user))
    return [str(it.content) for it in state["messages"] if isinstance(it, ToolMessage)]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_every_file_tool_works_and_a_large_result_reads_back(url, asynchronous):
    backend = open_backend(url, namespace=lambda runtime: (runtime.context.user,))
    steps = [
        ("fetch_log", {}, "/large_tool_results/call0"),
        ("read_file", {"file_path": "/large_tool_results/call0", "offset": 12_345}, "entry 12345"),
        ("write_file", {"file_path": "/src/a.py", "content": "x = 1\n"}, "/src/a.py"),
        ("edit_file", {"file_path": "/src/a.py", "old_string": "1", "new_string": "2"}, "1 inst"),
        ("ls", {"path": "/src"}, "/src/a.py"),
        ("glob", {"pattern": "*.py"}, "/src/a.py"),
        ("grep", {"pattern": "x =", "output_mode": "content"}, "x = 2"),
        ("delete", {"file_path": "/src"}, "/src"),
        ("read_file", {"file_path": "/src/a.py"}, "not found"),
    ]
    replies = run(backend, [step[:2] for step in steps], asynchronous=asynchronous)
    for (_, _, expected), reply in zip(steps, replies, strict=True):
        assert expected in reply
    assert not any(reply.startswith("Error") for reply in replies[:-1])


@pytest.mark.parametrize("asynchronous", [False, True])
def test_execute_sees_what_the_tools_wrote(tmp_path, asynchronous):
    calls = [
        ("write_file", {"file_path": "/a.txt", "content": "from a tool"}),
        ("execute", {"command": "cat a.txt"}),
    ]
    replies = run(open_backend(f"shell://{tmp_path}"), calls, asynchronous=asynchronous)
    assert "from a tool" in replies[1]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_threads_share_files_unless_they_are_kept_apart(asynchronous):
    write = [("write_file", {"file_path": "/a", "content": "first"})]
    read = [("read_file", {"file_path": "/a"})]
    for per_thread in [False, True]:
        backend = open_backend("state:", per_thread=per_thread)
        run(backend, write, thread="one", asynchronous=asynchronous)
        assert "first" in run(backend, read, thread="one")[0]
        assert ("first" in run(backend, read, thread="two")[0]) != per_thread
    assert "thread_id" in backend.read("/a").error


def test_a_new_user_has_no_skills_and_no_error_about_them(tmp_path, caplog):
    memories = open_backend(f"sqlite://{tmp_path}/m.db", namespace=("new",))
    backend = CompositeBackend(StateBackend(), {"/memories/": memories})
    assert backend.ls("/memories/skills/").error is None
    run(backend, [], skills=["/memories/skills/"])
    assert "not found" not in caplog.text
    assert "not found" in open_backend(f"disk://{tmp_path}").ls("/skills").error


def test_a_refusal_under_a_prefix_names_no_other_file():
    backend = CompositeBackend(StateBackend(), {"/skills/": open_backend("state:?read_only=true")})
    assert backend.write("/skills/x", "").error == "Error: x: permission denied: it is read-only"


def test_two_tenants_see_only_their_own_files(url):
    memories = open_backend(url, namespace=lambda runtime: ("acme", runtime.context.user))
    backend = CompositeBackend(StateBackend(), {"/memories/": memories})
    for user in ["ann@example.com", "bob"]:
        run(backend, [("write_file", {"file_path": "/memories/me", "content": user})], user=user)
    search = [("grep", {"pattern": "e", "output_mode": "content"})]
    assert "ann@example.com" in run(backend, search, user="ann@example.com")[0]
    assert "ann" not in run(backend, search, user="bob")[0]


@pytest.mark.parametrize("namespace", [None, ("n",), lambda _: ("n",)])
@pytest.mark.parametrize("mount", ["/", "/files/"])
def test_a_link_gets_round_none_of_deep_agents_permission_rules(tmp_path, namespace, mount):
    root = tmp_path / ("n," if namespace else "")
    (root / "secret").mkdir(parents=True)
    (root / "secret/key").write_text("hush\n")
    (root / "open").write_text("plain\n")
    links = {"file": "secret/key", "dir": "secret", "fine": "open", "broken": "secret/later"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    backend = open_backend(f"disk://{tmp_path}", namespace)
    if mount != "/":
        backend = CompositeBackend(StateBackend(), {mount: backend})
    rule = FilesystemPermission(["read", "write"], [f"{mount}secret/**"], mode="deny")
    calls = [
        ("read_file", {"file_path": f"{mount}fine"}),
        ("read_file", {"file_path": f"{mount}file"}),
        ("read_file", {"file_path": f"{mount}dir/key"}),
        ("grep", {"pattern": "us", "path": f"{mount}dir", "output_mode": "content"}),
        ("write_file", {"file_path": f"{mount}dir/new", "content": "x"}),
        ("write_file", {"file_path": f"{mount}dir/a/b/new", "content": "x"}),
        ("write_file", {"file_path": f"{mount}broken", "content": "x"}),
        ("edit_file", {"file_path": f"{mount}file", "old_string": "h\n", "new_string": "!"}),
        ("delete", {"file_path": f"{mount}dir/key"}),
    ]
    replies = run(backend, calls, permissions=[rule])
    assert "plain" in replies[0]
    assert "hush" not in "".join(replies)
    assert [(it.name, it.read_text()) for it in (root / "secret").iterdir()] == [("key", "hush\n")]


@pytest.mark.parametrize("draft", [None, "idea"])
@pytest.mark.parametrize(("query", "name"), [("", ""), ("?namespace=n", "n,")])
def test_deep_agents_rules_see_through_links_beneath_our_wrappers(tmp_path, draft, query, name):
    root = tmp_path / "files" / name
    (root / "secret").mkdir(parents=True)
    (root / "secret/key").write_text("hush\n")
    (root / "dir").symlink_to("secret")
    (tmp_path / "drafts").mkdir()
    (tmp_path / "agentfs.toml").write_text(f"""
        backend = "state:"
        mounts = {{"/w" = "disk://{tmp_path}/files{query}"}}
        permissions = [{{operations = ["write"], paths = ["/w/kept"], mode = "deny"}}]
        history.store = "state:"
        drafts.store = "disk://{tmp_path}/drafts"
    """)
    backend = open_config(tmp_path / "agentfs.toml", draft=draft)
    calls = [
        ("write_file", {"file_path": "/note", "content": "in a store"}),
        ("read_file", {"file_path": "/note"}),
        ("read_file", {"file_path": "/w/dir/key"}),
    ]
    assert "hush" in run(backend, calls[2:])[0]
    rule = FilesystemPermission(["read", "write"], ["/w/secret/**"], mode="deny")
    replies = run(backend, calls, permissions=[rule])
    assert "in a store" in replies[1]
    assert "hush" not in replies[2]
