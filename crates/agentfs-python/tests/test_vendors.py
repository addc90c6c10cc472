"""The vendors' tools, held against the vendors' own packages."""

import json
import random
import subprocess
from pathlib import Path

import httpx2
import pytest
from agentfs_deepagents import Tools, anthropic_tools, async_anthropic_tools, open_backend
from agents import apply_diff
from anthropic import Anthropic
from anthropic.lib.tools import ToolError
from anthropic.types import beta
from conftest import unavailable

# The history up to a release never changes, and so neither do the patches.
RELEASE = "c7b403c"


def git(*arguments):
    ran = subprocess.run(["git", *arguments], cwd=Path(__file__).parents[3], capture_output=True)
    if ran.returncode:
        unavailable("the checkout must have its history: run `git fetch --unshallow`")
    return ran.stdout.decode()


def history():
    """Each change to a file and its reverse: the text before and after, and git's hunks."""
    log = git("log", "--format=", "--raw", "--no-abbrev", "--diff-filter=M", RELEASE)
    changes = [entry.split()[2:4] for entry in log.splitlines()]
    for number, (old, new) in enumerate(changes + [it[::-1] for it in changes]):
        diff = git("diff", f"-U{(3, 3, 1, 5)[number % 4]}", old, new)
        lines = diff.split("\n")[:-1]
        starts = [n for n, line in enumerate(lines) if line.startswith("@@")]
        if starts and "\n\\ No newline" not in diff:
            hunks = [
                "@@" + line.split("@@", 2)[2] if line.startswith("@@") else line
                for line in lines[starts[0] :]
            ]
            yield git("show", old), git("show", new), hunks


def careless(hunks, chance):
    """The hunks as a model might get them wrong. Some still apply."""
    hunks, at = list(hunks), chance.randrange(len(hunks))
    match chance.randrange(5):
        case 0:
            return [it if it[0] in "+@" else it + "  " for it in hunks]
        case 1:
            return [it if it[0] in "+@" else it[0] + it[1:].strip() for it in hunks]
        case 2:
            return [*hunks, "*** End of File"]
        case 3 if hunks[at][0] != "@":
            hunks[at] += "?"
        case _ if hunks[at][0] == " ":
            del hunks[at]
    return hunks


def test_apply_patch_agrees_with_openai_agents_on_this_repositorys_history():
    backend, chance = open_backend("state:"), random.Random(12)
    tools = Tools(backend, add=["apply_patch"])

    def ours(before, hunks):
        backend.upload_files([("/f", before.encode())])
        patch = "\n".join(["*** Begin Patch", "*** Update File: /f", *hunks, "*** End Patch"])
        reply = tools.call("apply_patch", {"patch": patch})
        after = backend.download_files(["/f"])[0].content.decode()
        assert after == before or not reply.is_error
        return None if reply.is_error else after

    def theirs(before, hunks):
        try:
            return apply_diff(before, "\n".join(hunks))
        except ValueError:
            return None

    changes = true_to_history = refused = 0
    for before, after, hunks in history():
        changes += 1
        true_to_history += ours(before, hunks) == after
        crlf = before.replace("\n", "\r\n")
        for text, patch in [(before, hunks), (crlf, hunks), (before, careless(hunks, chance))]:
            expected = theirs(text, patch)
            assert ours(text, patch) == expected, "\n".join(patch)
            refused += expected is None
    print(f"{changes} changes, {true_to_history} true to history, {refused} variants refused")
    assert changes >= 300 and true_to_history > 0.9 * changes and refused > 10


@pytest.mark.parametrize("diff", ["+a\n+\n+b\n+\n", "+a\n+b\n", ""])
def test_a_new_file_is_as_openai_agents_makes_it_but_for_a_last_line_end(diff):
    backend = open_backend("state:")
    operation = {"type": "create_file", "path": "/f", "diff": diff}
    assert not Tools(backend, add=["apply_patch"]).call("apply_patch", operation).is_error
    theirs = apply_diff("", diff, mode="create")
    expected = theirs if theirs[-1:] in ("", "\n") else theirs + "\n"
    assert backend.download_files(["/f"])[0].content.decode() == expected


def test_memory_runs_under_anthropics_types_and_keeps_tenants_apart(url):
    def memory(user):
        [tool] = anthropic_tools(Tools(open_backend(url, namespace=(user,)), allow=["memory"]))
        return tool

    def command(kind, name, **fields):
        return getattr(beta, f"BetaMemoryTool20250818{kind}Command")(command=name, **fields)

    ann, notes = memory("ann"), "/memories/notes.md"
    assert ann.to_dict() == beta.BetaMemoryTool20250818Param(type="memory_20250818", name="memory")
    ann.call(command("Create", "create", path=notes, file_text="tabs\ntea\n"))
    ann.call(command("StrReplace", "str_replace", path=notes, old_str="tea", new_str="coffee"))
    ann.call(command("Insert", "insert", path=notes, insert_line=1, insert_text="vim\n"))
    ann.call(command("Rename", "rename", old_path=notes, new_path="/memories/me/likes.md"))

    later, top = memory("ann"), command("View", "view", path="/memories")
    assert later.call(top) == "/memories/\n  me/\n    likes.md"
    lines = command("View", "view", path="/memories/me/likes.md", view_range=[2, -1])
    assert later.call(lines) == "2  vim\n3  coffee"
    assert memory("bob").call(top) == "/memories/ is empty."
    later.call(command("Delete", "delete", path="/memories/me"))
    with pytest.raises(ToolError, match="not found"):
        later.call(lines)


def test_anthropics_runner_drives_the_tools():
    backend, requests = open_backend("state:"), []
    create = {"command": "create", "path": "/memories/a", "file_text": "x"}
    turns = iter([create, {"command": "view", "path": "/etc"}, None])

    def model(request):
        requests.append(json.loads(request.content))
        use = {
            "type": "tool_use",
            "id": f"t{len(requests)}",
            "name": "memory",
            "input": next(turns),
        }
        message = {"id": "m", "type": "message", "role": "assistant", "model": "script"}
        message["usage"] = {"input_tokens": 1, "output_tokens": 1}
        message["content"] = [use if use["input"] else {"type": "text", "text": "done"}]
        message["stop_reason"] = "tool_use" if use["input"] else "end_turn"
        return httpx2.Response(200, json=message)

    client = Anthropic(
        api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(model))
    )
    tools = anthropic_tools(Tools(backend, add=["memory", "str_replace_based_edit_tool"]))
    messages = [{"role": "user", "content": "go"}]
    runner = client.beta.messages.tool_runner(
        model="script", max_tokens=9, tools=tools, messages=messages
    )
    runner.until_done()
    assert [it.get("type") for it in requests[0]["tools"]][-2:] == [
        "memory_20250818",
        "text_editor_20250728",
    ]
    results = [request["messages"][-1]["content"][0] for request in requests[1:]]
    assert [it.get("is_error", False) for it in results] == [False, True]
    assert backend.read("/memories/a").file_data["content"] == "x"


async def test_the_async_tools_do_too():
    [tool] = async_anthropic_tools(Tools(open_backend("state:"), allow=["memory"]))
    assert await tool.call({"command": "view", "path": "/memories"}) == "/memories/ is empty."
