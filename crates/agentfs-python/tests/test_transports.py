"""Transports that Python implements, and sandboxes that end with the interpreter."""

import asyncio
import gc
import json
import subprocess
import sys
import threading
from unittest.mock import Mock
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
from agentfs_deepagents import ModalTransport, Transport, TransportError, open_backend, open_config
from conftest import service
from deepagents.backends.protocol import SandboxBackendProtocol


class Local(Transport):
    """It has only `run`, takes a script as one argument, and has a login script that talks."""

    failure = None

    def run(self, script, timeout):
        ran = subprocess.run(["sh", "-c", script], capture_output=True, timeout=timeout)
        if self.failure:
            raise self.failure
        return b"Last login: never\n" + ran.stdout, ran.stderr, ran.returncode


@pytest.fixture
def local(tmp_path):
    transport = Local()
    return transport, open_backend(f"transport:?root={tmp_path}/root", transport=transport)


def test_run_alone_makes_a_whole_backend(local, tmp_path):
    _, backend = local
    assert isinstance(backend, SandboxBackendProtocol)
    data = bytes(range(256)) * 20_000
    assert backend.upload_files([("/it's", data)])[0].error is None
    assert backend.execute('cp "it\'s" copy').exit_code == 0
    assert backend.download_files(["/copy"])[0].content == data
    assert (tmp_path / "root/copy").read_bytes() == data


async def test_a_long_command_holds_up_nothing(local):
    _, backend = local
    waits = [backend.aexecute("until [ -e go ]; do sleep 0.1; done") for _ in range(12)]
    waiting = asyncio.gather(*waits)
    await asyncio.sleep(0.5)
    assert (await backend.awrite("/go", "")).error is None
    assert [ran.exit_code for ran in await waiting] == [0] * 12


def test_an_exception_is_logged_and_not_shown_and_nothing_runs_twice(local, tmp_path, caplog):
    transport, backend = local
    backend.ls("/")
    transport.failure = OSError("key=SECRET")
    ran = backend.execute("echo ran >> log")
    assert "raised OSError, so the request may or may not" in ran.output
    assert "SECRET" not in ran.output and "SECRET" in caplog.text
    assert (tmp_path / "root/log").read_text() == "ran\n"
    transport.failure = TransportError("the sandbox has gone")
    assert "the sandbox has gone" in backend.read("/log").error


def test_its_threads_end_with_the_backend(tmp_path):
    before = set(threading.enumerate())
    open_backend(f"transport:?root={tmp_path}", transport=Local()).ls("/")
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(timeout=30)
        assert not thread.is_alive()


def test_a_url_and_a_transport_need_each_other():
    with pytest.raises(ValueError, match="none is given"):
        open_backend("transport:")
    with pytest.raises(ValueError, match="subclass of Transport"):
        open_backend("transport:", transport=object())


@pytest.fixture
def modal_sandbox(monkeypatch, tmp_path):
    """A sandbox on the mock, and a function that ends it."""
    mock = urlsplit(service("modal-mock"))
    at = f"http://{mock.hostname}:{mock.port}"
    made = json.load(urlopen(f"{at}/modal/sandboxes", b""))
    monkeypatch.setenv("MODAL_SERVER_URL", made["url"])
    monkeypatch.setenv("MODAL_CONFIG_PATH", str(tmp_path / "none"))
    import modal

    sandbox = modal.Sandbox.from_id(made["id"], modal.Client.from_credentials("id", mock.password))
    return sandbox, lambda: urlopen(f"{at}/control/{made['id']}/remove", b"")


def test_modal_has_the_mounts_of_a_config_and_says_when_it_has_gone(modal_sandbox, tmp_path):
    sandbox, end = modal_sandbox
    transport = ModalTransport(sandbox)
    config = tmp_path / "agentfs.toml"
    config.write_text(f"backend = 'transport:'\nmounts = {{'/m/' = 'sqlite:{tmp_path}/f.db'}}")
    backend = open_config(config, transport=transport)
    backend.write("/m/a", "text\n")
    data = bytes(range(256)) * 20_000
    assert backend.upload_files([("/workspace/big", data)])[0].error is None
    ran = backend.execute("pwd; cat /m/a; cp big copy; echo more >> /m/a; exit 7")
    assert (ran.output, ran.exit_code) == ("/workspace\ntext\n", 7)
    assert backend.download_files(["/workspace/copy"])[0].content == data
    assert open_backend(f"sqlite:{tmp_path}/f.db").read("/a").file_data["content"] == "text\nmore\n"
    end()
    assert "has gone" in backend.read("/workspace/big").error


def test_modal_says_that_a_sandbox_had_gone_before_its_first_use(modal_sandbox):
    sandbox, end = modal_sandbox
    end()
    assert "has gone" in open_backend("transport:", transport=ModalTransport(sandbox)).ls("/").error


def test_modal_says_that_a_sandbox_is_paused(modal_sandbox, monkeypatch):
    """The mock has no persistent sandboxes, so the SDK's own exception is raised in its place."""
    from modal.exception import SandboxPaused

    sandbox, _ = modal_sandbox
    backend = open_backend("transport:", transport=ModalTransport(sandbox))
    assert backend.write("/workspace/a", "text").error is None
    with monkeypatch.context() as paused:
        paused.setattr(sandbox, "exec", Mock(side_effect=SandboxPaused()))
        assert "is paused. Its files are kept" in backend.read("/workspace/a").error
    assert backend.read("/workspace/a").file_data["content"] == "text"


def test_a_container_ends_with_the_interpreter_and_not_with_a_forked_child(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", service("docker"))
    program = """
import os, sys
from agentfs_deepagents import open_backend
backend = open_backend("docker:?image=busybox")
backend.write("/workspace/a", "text")
if os.fork() == 0:
    sys.exit()
os.wait()
print(backend.execute("cat a; echo; hostname").output)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    text, container = ran.stdout.split()
    assert text == "text", ran.stderr
    listed = ["docker", "ps", "--all", "--quiet", "--filter", f"id={container}"]
    assert subprocess.check_output(listed) == b""
