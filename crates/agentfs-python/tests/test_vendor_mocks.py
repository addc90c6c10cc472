"""Each vendor's own client, against the mock that our backend for it is tested on.

Ours attaches to the sandbox that theirs has made, so each reads what the other has written.
"""

from urllib.parse import urlsplit

import pytest
from agentfs_deepagents import open_backend
from conftest import service

BYTES = b"\0\r\n--bytes\xff"
LOUD = "yes line | head -n 200000; echo warning >&2; exit 3"


@pytest.fixture(autouse=True)
def mocks(monkeypatch, tmp_path):
    mock = urlsplit(service("vendor-mocks"))
    at = f"http://{mock.hostname}:{mock.port}"
    for name, value in {
        "HOME": str(tmp_path),
        "E2B_API_KEY": mock.password,
        "E2B_API_URL": f"{at}/e2b",
        "E2B_SANDBOX_URL": f"{at}/e2b/envd",
        "DAYTONA_API_KEY": mock.password,
        "DAYTONA_V2_API_URL": f"{at}/daytona",
        "AWS_ACCESS_KEY_ID": mock.username,
        "AWS_SECRET_ACCESS_KEY": mock.password,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"{at}/agentcore",
        "AWS_ENDPOINT_URL_BEDROCK_AGENTCORE": f"{at}/agentcore",
    }.items():
        monkeypatch.setenv(name, value)


def exchange(url):
    """Read `theirs`, and write `ours`, in the home directory."""
    ours = open_backend(url)
    assert ours.download_files(["/home/user/theirs"])[0].content == BYTES
    assert ours.upload_files([("/home/user/ours", BYTES * 10_000)])[0].error is None
    return ours


def test_e2b():
    from e2b import CommandExitException, Sandbox

    theirs = Sandbox.create()
    theirs.files.write("/home/user/theirs", BYTES)
    ours = exchange(f"e2b://{theirs.sandbox_id}")
    assert theirs.files.read("/home/user/ours", format="bytes") == BYTES * 10_000
    assert Sandbox.connect(theirs.sandbox_id).commands.run("true").exit_code == 0
    with pytest.raises(CommandExitException) as failed:
        theirs.commands.run("seq 100000; echo warning >&2; exit 3")
    assert failed.value.stdout.endswith("\n100000\n")
    assert (failed.value.stderr, failed.value.exit_code) == ("warning\n", 3)
    assert theirs.kill()
    assert "has gone" in ours.read("/home/user/ours").error


def test_daytona(tmp_path):
    from daytona import Daytona

    local = tmp_path / "local"
    local.write_bytes(BYTES)
    client = Daytona()
    theirs = client.v2.create("base")
    theirs.fs.upload_file(local, "/home/user/theirs")
    ours = exchange(f"daytona://{theirs.id}")
    theirs.fs.download_file("/home/user/ours", local)
    assert local.read_bytes() == BYTES * 10_000
    # It outlasts one wait, and fills more than one page.
    ran = theirs.process.run(f"sleep 1.2; {LOUD}")
    assert (ran.stdout, ran.stderr, ran.exit_code) == ("line\n" * 200_000, "warning\n", 3)
    theirs.delete()
    assert "has gone" in ours.read("/home/user/ours").error


def test_agentcore():
    from bedrock_agentcore.tools.code_interpreter_client import CodeInterpreter

    def invoke(tool, **arguments):
        return next(iter(theirs.invoke(tool, arguments)["stream"]))["result"]

    theirs = CodeInterpreter("us-east-1")
    session = theirs.start()
    invoke("writeFiles", content=[{"path": "theirs", "blob": BYTES}])
    ours = exchange(f"agentcore://{session}")
    assert invoke("readFiles", paths=["ours"])["content"][0]["resource"]["blob"] == BYTES * 10_000
    ran = invoke("executeCommand", command="echo a; echo b >&2; exit 3")["structuredContent"]
    assert ran == {"stdout": "a\r\nb\r\n", "stderr": "", "exitCode": 0}
    ran = ours.execute("echo a; echo b >&2; exit 3")
    assert (ran.output, ran.exit_code) == ("a\nb\n", 3)
    theirs.stop()
    assert "has gone" in ours.read("/home/user/ours").error
