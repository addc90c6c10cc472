"""One config file, bound for each user by a function of the runtime."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import psycopg
import pytest
from agentfs_deepagents import Tools, open_config
from conftest import service
from langgraph.config import get_config
from test_agent import run

CONFIG = """
[mounts]
"/memories/" = "sqlite://DIR/files.db?namespace={user}"

[[quotas]]
path = "/memories/"
max_files = 1

[threads]
store = "sqlite://DIR/files.db?namespace={user}&namespace=threads"

[history]
store = "sqlite://DIR/files.db?namespace={user}&namespace=history"

[audit]
file = "DIR/audit.jsonl"
"""
USER = ContextVar("user")


@pytest.fixture
def config(tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG.replace("DIR", str(tmp_path)))
    return tmp_path / "c.toml"


def write(path, content="text"):
    return ("write_file", {"file_path": path, "content": content})


def read(path):
    return ("read_file", {"file_path": path})


@pytest.mark.parametrize("asynchronous", [False, True])
def test_n5_each_user_has_their_own_files_threads_quota_and_audit(config, asynchronous):
    def reopened():
        return open_config(
            config,
            variables=lambda runtime: {"user": runtime.context.user},
            thread=lambda _: get_config()["configurable"]["thread_id"],
        )

    backend = reopened()
    for user in ["ann", "bob"]:
        calls = [write("/plan", f"of {user}"), write("/memories/a", user), write("/memories/b")]
        replies = run(backend, calls, user=user, thread="one", asynchronous=asynchronous)
        assert ["quota" in reply.lower() for reply in replies] == [False, False, True]

    backend, both = reopened(), [read("/plan"), read("/memories/a")]
    plan, memory = run(backend, both, user="ann", thread="one", asynchronous=asynchronous)
    assert "of ann" in plan and "ann" in memory
    plan, memory = run(backend, both, user="bob", thread="two", asynchronous=asynchronous)
    assert "not found" in plan and "bob" in memory

    lines = [json.loads(it) for it in (config.parent / "audit.jsonl").read_text().splitlines()]
    writes = [it["who"] for it in lines if (it["operation"], it["path"]) == ("write", "/plan")]
    assert writes == ["user=ann", "user=bob"]


def test_tools_and_history_follow_the_user(config):
    backend = open_config(config, variables=lambda _: {"user": USER.get()})
    tools = Tools(backend)
    for user in ["ann", "bob"]:
        USER.set(user)
        assert not tools.call(*write("/memories/a", user)).is_error
    assert len(backend.history.log()) == 1
    backend.history.undo()
    assert "not found" in tools.call(*read("/memories/a")).text
    USER.set("ann")
    assert "ann" in tools.call(*read("/memories/a")).text


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (lambda runtime: {"user": runtime.context.user}, "raised AttributeError"),
        (lambda _: {}, "not empty"),
        (lambda _: {"user": None}, "only strings"),
        (lambda _: {"user": ""}, "is empty"),
        (lambda _: {"tenant": "acme"}, 'no variable "user"'),
    ],
)
def test_a_function_that_names_nobody_fails_the_call(config, variables, cause):
    assert cause in open_config(config, variables=variables).write("/memories/a", "").error


def test_many_users_share_one_pool(tmp_path):
    postgres, name = service("postgres"), uuid.uuid4().hex
    url = f"{postgres}?application_name={name}&pool_size=4&namespace={name}&namespace={{user}}"
    (tmp_path / "c.toml").write_text(f"backend = '{url}'")
    backend = open_config(tmp_path / "c.toml", variables=lambda _: {"user": USER.get()})

    def work(user):
        USER.set(user)
        backend.write("/name", user)
        return backend.read("/name").file_data["content"]

    users = [f"user-{number}" for number in range(200)]
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(work, users)) == users
    with psycopg.connect(postgres) as database:
        query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"
        assert 1 <= database.execute(query, [name]).fetchone()[0] <= 4


@pytest.mark.parametrize("variables", [{"user": "ann"}, lambda _: {"user": "ann"}])
def test_q2_a_mount_that_all_users_could_change_is_refused(tmp_path, variables):
    config = tmp_path / "c.toml"
    mounts = "[mounts]\n'/own/' = 'sqlite:a.db?namespace={user}'\n'/all/' = 'sqlite:b.db'\n"
    config.write_text(mounts)
    with pytest.raises(ValueError, match="/all/"):
        open_config(config, variables=variables)
    config.write_text(mounts + "[server]\nshared = ['/all/']")
    assert open_config(config, variables=variables).write("/all/a", "").error is None
