"""LangChain's standard tests for a sandbox. Some contradict the protocol as it is today."""

import pytest
from agentfs_deepagents import open_backend
from conftest import require
from langchain_tests.integration_tests import SandboxIntegrationTests

CONFLICTS = {
    "G1: glob gives whole paths": [
        "test_glob",
        "test_glob_basic_pattern",
        "test_glob_hidden_files_explicitly",
        "test_glob_with_character_class",
        "test_glob_with_question_mark",
    ],
    "G1: glob gives only files": ["test_glob_with_directories"],
    "L1: a directory ends in /": ["test_ls_lists_nested_directories"],
    "M5: media may have up to 10 MiB": [
        "test_read_binary_file_1_mib_returns_error",
        "test_aread_binary_file_1_mib_returns_error",
    ],
    "R1: a read is raw text, so a line keeps its end": [
        "test_aread_large_text_payload_paginated_roundtrip",
        "test_write_read_download_large_text_with_escaped_content",
        "test_awrite_aread_adownload_large_text_with_escaped_content",
    ],
    "W1: write overwrites": ["test_write_existing_file_fails"],
}


@pytest.fixture(autouse=True)
def expect_conflicts(request):
    for rule, tests in CONFLICTS.items():
        if request.node.name in tests:
            request.applymarker(pytest.mark.xfail(reason=rule, raises=AssertionError))


class TestSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, tmp_path_factory):
        """The suite runs `python`, and wants 500 KiB of output whole."""
        require("bwrap")
        workspace = tmp_path_factory.mktemp("workspace")
        (workspace / "python").symlink_to(require("/usr/bin/python3"))
        options = "env=PATH=/workspace:/usr/bin:/bin&max_output_bytes=1000000"
        return open_backend(f"sandbox://{workspace}?{options}")
