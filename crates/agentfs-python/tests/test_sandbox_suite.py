"""LangChain's standard tests for a sandbox."""

import pytest
from agentfs_deepagents import open_backend
from conftest import require
from langchain_tests.integration_tests import SandboxIntegrationTests

CONFLICTS = {}


@pytest.fixture(autouse=True)
def expect_conflicts(request):
    if reason := CONFLICTS.get(request.node.name):
        request.applymarker(pytest.mark.xfail(reason=reason))


class TestSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, tmp_path_factory):
        require("bwrap")
        return open_backend(f"sandbox://{tmp_path_factory.mktemp('workspace')}")
