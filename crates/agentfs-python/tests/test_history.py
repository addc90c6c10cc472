import subprocess

import pytest
from agentfs_deepagents import FileChange, Tools, open_backend, open_config, open_project
from conftest import require


@pytest.fixture(autouse=True)
def own_data(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/a.txt").write_bytes(b"caf\xe9\n")
    return tmp_path / "shop"


def test_a_harness_rewinds_files_by_call_id(url, tmp_path):
    config = tmp_path.with_name(f"{tmp_path.name}.toml")
    config.write_text(f"backend = '{url}'\nhistory.store = 'state:'")
    backend = open_config(config)
    tools = Tools(backend)
    for number in "123":
        arguments = {"file_path": "/log", "content": f"{number}\n", "append": True}
        tools.call("write_file", arguments, call_id=number)
    assert [step.call_id for step in backend.history.log()] == ["3", "2", "1"]

    refused = backend.history.undo(calls=["2"])
    assert (refused.is_complete, list(refused.left_alone)) == (False, ["/log"])
    report = backend.history.undo(calls=["2", "3"])
    assert report.changes == [FileChange("/log", "modified", None, False)]
    assert backend.download_files(["/log"])[0].content == b"1\n"


def test_a_commands_patch_keeps_its_bytes(project):
    require("bwrap")
    backend = open_project(project)
    backend.history.mark("start")
    backend.execute("echo more >> a.txt")
    diff = backend.history.diff(since="start")
    assert (diff.root, diff.files[0].added) == ("/workspace", 1)
    assert backend.history.undo(["a.txt"], since="start").is_complete
    subprocess.run(["git", "apply"], input=diff.patch, cwd=project, check=True)
    assert (project / "a.txt").read_bytes() == b"caf\xe9\nmore\n"


def test_a_draft_lasts_until_it_is_applied(project):
    open_project(project, draft="idea").write("/workspace/b.txt", "new\n")
    assert not (project / "b.txt").exists()
    history = open_project(project, draft="idea").history
    assert [file.kind for file in history.diff().files] == ["added"]
    assert history.apply().is_complete
    assert ((project / "b.txt").read_text(), history.discard()) == ("new\n", False)


def test_what_is_missing_is_named(project):
    with pytest.raises(ValueError, match="takes open_project or open_config"):
        open_backend("state:").history.log()
    history = open_project(project).history
    with pytest.raises(ValueError, match="no draft"):
        history.apply()
    with pytest.raises(ValueError, match="only one of"):
        history.undo(since=0, step=1)
