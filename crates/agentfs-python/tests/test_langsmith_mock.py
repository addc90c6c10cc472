"""LangSmith's own client, against the mock that our LangSmith backends are tested on."""

import uuid
from urllib.parse import urlsplit

import langsmith
import pytest
from agentfs_deepagents import open_backend
from conftest import service
from deepagents.backends import ContextHubBackend
from langsmith.sandbox import Sandboxes


@pytest.fixture
def client(monkeypatch):
    mock = urlsplit(service("langsmith-mock"))
    endpoint = f"http://{mock.hostname}:{mock.port}"
    monkeypatch.setenv("LANGSMITH_ENDPOINT", endpoint)
    monkeypatch.setenv("LANGSMITH_API_KEY", mock.password)
    return langsmith.Client(api_url=endpoint, api_key=mock.password, auto_batch_tracing=False)


def test_their_hub_backend_and_ours_share_a_repository(client):
    name = f"acme/r{uuid.uuid4().hex}"
    theirs, ours = ContextHubBackend(name, client=client), open_backend(f"hub://{name}")
    assert theirs.write("/a.md", "one two").error is None
    assert ours.edit("/a.md", "one", "1").error is None
    # Theirs still has the old commit, so this conflicts and is replayed.
    assert theirs.edit("/a.md", "two", "2").error is None
    assert ours.read("/a.md").file_data["content"] == "1 2"
    assert theirs.delete("/a.md").error is None
    assert ours.ls("/").entries == []


@pytest.mark.parametrize("name", ["box", "flaky"])
def test_their_sandbox_client_runs_commands_and_moves_files(client, tmp_path, name):
    sandbox = Sandboxes(client=client).get_sandbox(name)
    sandbox.write(f"{tmp_path}/a", b"\0\r\n--bytes")
    assert sandbox.read(f"{tmp_path}/a") == b"\0\r\n--bytes"
    ran = sandbox.run("yes 重排 | head -n 100000; echo warning >&2; exit 3")
    assert (ran.stdout, ran.stderr, ran.exit_code) == ("重排\n" * 100_000, "warning\n", 3)
    ours = open_backend(f"langsmith://{name}{tmp_path}")
    assert ours.download_files(["/a"])[0].content == b"\0\r\n--bytes"
