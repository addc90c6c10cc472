import os
import shutil
import uuid
from urllib.parse import urlsplit

import pytest


def unavailable(reason):
    if "CI" in os.environ:
        pytest.fail(reason)
    pytest.skip(reason)


def service(name):
    """The URL of a server that `cargo xtask test` has started."""
    if name not in os.environ.get("AGENTFS_TEST_SERVICES", name).split(","):
        pytest.skip(f"AGENTFS_TEST_SERVICES leaves {name} out")
    return provided("AGENTFS_TEST_" + name.upper().replace("-", "_"))


def provided(variable):
    """What `cargo xtask test` has put in the environment."""
    return os.environ.get(variable) or unavailable(f"{variable} is not set: run `cargo xtask test`")


def require(program):
    return shutil.which(program) or unavailable(f"{program} is not installed")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture(params=["disk", "sqlite", "postgres", "redis", "minio"])
def url(request, tmp_path, monkeypatch):
    name = uuid.uuid4().hex
    if request.param == "disk":
        return f"disk://{tmp_path}"
    if request.param == "sqlite":
        return f"sqlite://{tmp_path}/files.db"
    if request.param != "minio":
        return f"{service(request.param)}?namespace={name}"
    minio = urlsplit(service("minio"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", minio.username)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", minio.password)
    return f"s3://agentfs/{name}?region=us-east-1&endpoint=http://{minio.hostname}:{minio.port}"
