"""Stores that Python implements."""

import asyncio
import dataclasses
import gc
import hashlib
import re
import threading
import time
from pathlib import Path

import pytest
from agentfs_deepagents import (
    StorageError,
    StorageUnavailable,
    check_storage,
    open_backend,
    open_config,
)


def the_guides_store():
    guide = (Path(__file__).parents[3] / "docs/writing-a-backend.md").read_text()
    names = {}
    exec(re.search(r"^```python\n(.*?)^```$", guide, re.MULTILINE | re.DOTALL)[1], names)
    return names["DictStorage"]


DictStorage = the_guides_store()


class Blobs:
    """It has no compare-and-swap and keeps no version, so a file's hash stands for one."""

    compare_and_swap = False

    def __init__(self):
        self.files = {}

    def get(self, path):
        return self.files.get(path)

    def put(self, entry, data, _precondition):
        version = hashlib.sha256(data).hexdigest()
        self.files[entry.path] = dataclasses.replace(entry, version=version), data
        return version

    def delete(self, path, _precondition):
        return self.files.pop(path, None) is not None

    def list(self, prefix, _after, _limit):
        return [it for it, _ in self.files.copy().values() if it.path.startswith(prefix)], None


@pytest.mark.parametrize("store", [DictStorage, Blobs])
def test_four_methods_pass_the_suite(store):
    assert check_storage(store) == []


def test_a_store_that_ignores_preconditions_fails_the_suite():
    class Careless(Blobs):
        compare_and_swap = True

    assert any("W3" in name for name in check_storage(Careless))


def test_namespaces_are_kept_apart_even_by_a_store_that_lists_too_much():
    class Sloppy(DictStorage):
        def list(self, _prefix, after, limit):
            return super().list("/", after, limit)

    schemes = {"mine": Sloppy()}
    ann, bob = (open_backend("mine:", (user,), schemes=schemes) for user in ("ann", "bob"))
    assert ann.write("/plan.md", "Ship it.\n").error is None
    assert [match["path"] for match in ann.grep("Ship").matches] == ["/plan.md"]
    assert bob.glob("**").matches == []
    assert "not found" in bob.read("/plan.md").error


def test_a_config_file_mounts_it_under_its_policies(tmp_path):
    config = tmp_path / "agentfs.toml"
    config.write_text(
        'mounts = { "/memories/" = "mine:?namespace={user}" }\nquotas = [{ max_files = 1 }]\n'
    )
    store = DictStorage()
    backend = open_config(config, variables={"user": "ann"}, schemes={"mine": store})
    assert backend.write("/memories/a", "1").error is None
    assert "quota" in backend.write("/memories/b", "2").error
    assert list(store.files) == ["/ann,/a"]


async def test_an_event_loop_edits_a_store_with_no_compare_and_swap_and_loses_nothing():
    backend = open_backend("mine:", schemes={"mine": Blobs()})
    backend.write("/log", "".join(f"<{n}>" for n in range(20)))
    await asyncio.gather(*(backend.aedit("/log", f"<{n}>", "x") for n in range(20)))
    assert backend.download_files(["/log"])[0].content == b"x" * 20


def test_only_a_storage_errors_message_reaches_the_model(caplog):
    class Failing(DictStorage):
        failures = ()

        def put(self, *arguments):
            if self.failures:
                raise self.failures.pop()
            return super().put(*arguments)

    store = Failing()
    backend = open_backend("mine:", schemes={"mine": store})
    store.failures = [StorageUnavailable("not yet")]
    assert backend.write("/a", "").error is None
    store.failures = [StorageError("the disk is full")]
    assert "the disk is full" in backend.write("/b", "").error
    store.failures = [OSError("key=SECRET")] * 20
    error = backend.write("/c", "").error
    assert "may or may not" in error
    assert "SECRET" not in error
    assert "SECRET" in caplog.text


class Awaited(DictStorage):
    async def get(self, path):
        return super().get(path)


@pytest.mark.parametrize(
    ("url", "schemes", "says"),
    [
        ("mine:", {"mine": object()}, "needs the method get"),
        ("mine:", {"mine": Awaited()}, "must not be async"),
        ("mine:", {"mine": DictStorage}, r"such as DictStorage\(\)"),
        ("mine:dir", {"mine": DictStorage()}, "takes no path"),
        ("mine:?colour=red", {"mine": DictStorage()}, 'no option "colour"'),
        ("disk:.", {"disk": DictStorage()}, "cannot be added"),
    ],
)
def test_a_mistake_is_named(url, schemes, says):
    with pytest.raises(ValueError, match=says):
        open_backend(url, schemes=schemes)


def test_its_threads_end_with_the_backend():
    before = set(threading.enumerate())
    backend = open_backend("mine:", schemes={"mine": DictStorage()})
    backend.write("/a", "")
    started = set(threading.enumerate()) - before
    assert started
    del backend
    gc.collect()
    deadline = time.monotonic() + 10
    for thread in started:
        thread.join(deadline - time.monotonic())
        assert not thread.is_alive()
