import asyncio
import base64
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from agentfs_deepagents import copy_backend, open_backend, open_config, open_project
from conftest import require
from deepagents.backends import StoreBackend
from deepagents.backends.protocol import SandboxBackendProtocol
from langgraph.store.memory import InMemoryStore


@pytest.mark.parametrize(
    ("url", "namespace", "says"),
    [
        ("nope://x", None, "no scheme"),
        ("state:?bogus=1", None, "bogus"),
        ("state:", (), "at least one"),
        ("state:", ("a*",), "'\\*'"),
        ("shell:.", lambda _: ("a",), "no namespaces"),
    ],
)
def test_bad_configuration_raises(url, namespace, says):
    with pytest.raises(ValueError, match=says):
        open_backend(url, namespace)


@pytest.mark.parametrize(
    "namespace",
    [lambda rt: rt.context, lambda _: None, lambda _: "ab", lambda _: (), lambda _: (None,)],
)
async def test_a_namespace_function_that_fails_never_falls_back(tmp_path, namespace):
    url = f"sqlite://{tmp_path}/f.db"
    backend = open_backend(url, namespace)
    assert backend.write("/a", "x").error and (await backend.awrite("/a", "x")).error
    assert backend.upload_files([("/a", b"x")])[0].error
    assert open_backend(url).ls("/").entries == []


def test_failures_come_back_in_error():
    backend = open_backend("state:")
    backend.write("/d/a", "x")
    assert "not_a_directory" in backend.ls("/d/a").error
    assert backend.write("/a", "lone \ud800").error and backend.read("/../a").error
    assert backend.delete("/").error and backend.glob("../*").error
    errors = [it.error for it in backend.download_files(["/d/a", "/no", "/d", "rel", "/.."])]
    assert errors == [None, "file_not_found", "is_directory", "invalid_path", "invalid_path"]


def test_read_agrees_with_the_block_that_the_name_picks():
    backend = open_backend("state:")
    backend.upload_files(
        [("/a.png", b"<svg/>"), ("/b.txt", b"\0\1"), ("/c", b"1\n2\n"), ("/d", b"")]
    )
    for path, content in [("/a.png", b"<svg/>"), ("/b.txt", b"\0\1")]:
        data = backend.read(path, offset=9).file_data
        assert (data["encoding"], base64.b64decode(data["content"])) == ("base64", content)
    assert backend.read("/c", limit=0).no_lines_requested
    assert backend.read("/c", offset=-1, limit=1).next_offset == 1
    assert backend.read("/d").file_data["content"] == ""


def test_it_is_a_sandbox_exactly_when_it_can_execute(tmp_path):
    config = tmp_path / "agentfs.toml"
    config.write_text(f'backend = "shell://{tmp_path}"\nread_only = true\n')
    assert isinstance(open_backend(f"shell://{tmp_path}"), SandboxBackendProtocol)
    assert not isinstance(open_backend(f"disk://{tmp_path}"), SandboxBackendProtocol)
    assert not isinstance(open_config(config), SandboxBackendProtocol)
    assert "read-only" in open_config(config).write("/a", "x").error


def test_threads_and_event_loops_share_one_backend(url):
    backend = open_backend(url)
    backend.write("/f", "END")

    async def edit_twice(n):
        return await asyncio.gather(*(backend.aedit("/f", "END", f"{n}{i}\nEND") for i in "ab"))

    def work(n):
        return [backend.edit("/f", "END", f"{n}c\nEND"), *asyncio.run(edit_twice(n))]

    with ThreadPoolExecutor(4) as pool:
        assert [it.error for edits in pool.map(work, range(4)) for it in edits] == [None] * 12
    assert len(set(backend.read("/f").file_data["content"].split())) == 13


async def test_a_waiting_call_holds_neither_the_loop_nor_the_gil(tmp_path):
    backend = open_backend(f"shell://{tmp_path}")
    wait = "until [ -e go ]; do sleep 0.02; done; echo went"
    calls = [
        asyncio.create_task(backend.aexecute(wait, timeout=30)),
        asyncio.create_task(asyncio.to_thread(backend.execute, wait, timeout=30)),
    ]
    await asyncio.sleep(0.2)
    (tmp_path / "go").touch()
    assert [it.output for it in await asyncio.gather(*calls)] == ["went\n"] * 2


async def test_ctrl_c_and_cancelling_kill_the_command(tmp_path):
    backend = open_backend(f"shell://{tmp_path}")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(backend.aexecute("sleep 2; touch late"), 0.2)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            backend.execute("sleep 2; touch late")
    finally:
        signal.signal(signal.SIGINT, previous)
    time.sleep(2.5)
    assert not (tmp_path / "late").exists()


def test_a_forked_child_opens_its_own(tmp_path):
    inherited = open_backend("state:")

    def child():
        assert "fork" in inherited.ls("/").error
        own = open_backend(f"sqlite://{tmp_path}/f.db")
        assert asyncio.run(own.awrite("/a", "from the child")).error is None

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0
    assert open_backend(f"sqlite://{tmp_path}/f.db").read("/a").error is None


def test_memories_move_from_a_deep_agents_store():
    source = StoreBackend(namespace=lambda _: ("old",), store=InMemoryStore())
    files = {"/.hidden/a": b"a\r\n", "/b.png": b"\x89PNG\0\xff", "/c": b"", "/taken": b"old"}
    source.upload_files(list(files.items()))
    target = open_backend("state:")
    target.write("/taken", "new")

    report = copy_backend(source, target)
    assert (report.copied, list(report.failed)) == (["/.hidden/a", "/b.png", "/c"], ["/taken"])
    assert not copy_backend(source, target, overwrite=True).failed
    assert {it.path: it.content for it in target.download_files(list(files))} == files


async def test_p5_the_cause_of_a_failure_reaches_the_log(tmp_path, caplog):
    backend = open_backend(f"remote://{tmp_path}?via=sh {tmp_path}/no-such-script")
    for error in [backend.ls("/").error, (await backend.als("/")).error]:
        assert "no-such-script" not in error
    causes = [it for it in caplog.records if "no-such-script" in it.getMessage()]
    assert [(it.name, it.levelname) for it in causes] == [("agentfs_deepagents", "WARNING")] * 2


async def test_w4_appends_of_many_handles_take_turns(url):
    backend = open_backend(f"{url}{'&' if '?' in url else '?'}request_timeout=5", lambda _: ("n",))
    backend.write("/log", "END")
    edits = await asyncio.gather(*(backend.aedit("/log", "END", f"{n}\nEND") for n in range(100)))
    assert [it.error for it in edits] == [None] * 100
    assert backend.read("/log").total_lines == 101


def test_a_projects_commands_see_its_memories_and_each_refusal_is_told(tmp_path, monkeypatch):
    require("bwrap")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    (tmp_path / "project").mkdir()
    (tmp_path / "rules.toml").write_text(
        "permissions = [{operations = ['write'], paths = ['/workspace/kept'], mode = 'deny'}]"
    )
    backend = open_project(tmp_path / "project", config=tmp_path / "rules.toml")
    backend.write("/memories/a", "remembered\n")
    ran = backend.execute("cp /memories/a copy; { echo > kept; } 2>/dev/null; true")
    assert ran.exit_code == 0
    assert "[Refused: /workspace/kept: permission denied" in ran.output
    assert [it.read_text() for it in (tmp_path / "project").iterdir()] == ["remembered\n"]
