"""A release of Deep Agents that changes a private name must fail, and never drop a rule quietly."""

import copy
import importlib.metadata
import subprocess
import sys

import pytest
from agentfs_deepagents import ToolsMiddleware, open_backend
from deepagents import FilesystemPermission
from deepagents.middleware.filesystem import FilesystemMiddleware
from test_agent import run


def test_the_version_that_errors_recommend_is_the_one_that_is_tested():
    from agentfs_deepagents._private import TESTED_VERSION

    assert importlib.metadata.version("deepagents") == TESTED_VERSION


@pytest.mark.parametrize(
    "name", ["FilesystemBackend._real_path", "utils._get_backend_read_file_type"]
)
def test_the_package_is_not_imported_without(name):
    program = f"import deepagents.backends as it; del it.{name}; import agentfs_deepagents"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"has changed {name.split('.')[1]}, which agentfs-deepagents relies on" in ran.stderr


def test_a_middleware_that_makes_its_tools_another_way_is_refused(monkeypatch):
    def initialise(self, **_):
        self._permissions, self.tools = [], []

    monkeypatch.setattr(FilesystemMiddleware, "__init__", initialise)
    with pytest.raises(RuntimeError, match="how its middleware makes tools"):
        ToolsMiddleware(open_backend("state:"))


def test_no_tool_runs_without_the_rules_that_the_agent_was_given(monkeypatch):
    def with_permissions(self, permissions):
        configured = copy.copy(self)
        configured._permissions = permissions
        return configured

    monkeypatch.setattr(FilesystemMiddleware, "_with_permissions", with_permissions)
    backend = open_backend("state:")
    rule = FilesystemPermission(operations=["write"], paths=["/a"], mode="deny")
    calls = [("write_file", {"file_path": "/a", "content": "x"})]
    with pytest.raises(RuntimeError, match="how its middleware makes tools"):
        run(backend, calls, middleware=[ToolsMiddleware(backend)], permissions=[rule])
    assert backend.ls("/").entries == []
