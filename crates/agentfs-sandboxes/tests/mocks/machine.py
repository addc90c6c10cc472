"""What a mock calls a sandbox: a directory that is `/` to commands, under bubblewrap."""

import contextlib
import os
import shutil
import signal
import subprocess
import threading
import time
import uuid
from pathlib import Path

SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"]
HOME = "/home/user"

machines = {}


class Machine:
    """With the image `locked`, only its home and `/tmp` can be written."""

    def __init__(self, lifetime, image=None, name=None):
        self.id = name or f"m{uuid.uuid4().hex[:20]}"
        self.image, self.lifetime = image, lifetime
        self.root = Path(self.id).absolute()
        self.ends = time.monotonic() + lifetime
        self.is_removed = False
        self.faults = []  # What the next scripts meet, in turn.
        self.requests = 0
        self.lock = threading.Lock()
        self.renew_token()
        for name in ["/tmp", HOME, "/proc", "/dev", *SYSTEM]:
            self.path(name).mkdir(parents=True)
        machines[self.id] = self

    def renew_token(self):
        self.token = f"token-{uuid.uuid4().hex}"

    def extend(self, lifetime):
        self.ends = max(self.ends, time.monotonic() + lifetime)

    def is_alive(self):
        if time.monotonic() > self.ends:
            self.remove()
        return not self.is_removed

    def describe(self):
        about = {"requests": self.requests, "lifetime": self.lifetime, "image": self.image}
        return about | {"alive": self.is_alive(), "seconds_left": self.ends - time.monotonic()}

    def disturb(self, what):
        actions = {"remove": self.remove, "expire": self.renew_token}
        actions.get(what, lambda: self.faults.append(what))()

    def path(self, name):
        return self.root / os.path.normpath(os.path.join(HOME, name)).lstrip("/")

    def next_fault(self):
        with self.lock:
            return self.faults.pop(0) if self.faults else None

    def start(self, argv, **streams):
        bind = "--ro-bind" if self.image == "locked" else "--bind"
        box = ["bwrap", "--unshare-net", bind, self.root, "/", "--dev", "/dev", "--chdir", HOME]
        for name in ["/tmp", HOME]:
            box += ["--bind", self.path(name), name]
        for name in ["/proc", *SYSTEM]:
            box += ["--ro-bind-try", name, name]
        env = {"PATH": "/usr/bin:/bin", "HOME": HOME, "SANDBOX_ID": self.id}
        piped = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*box, *argv], env=env, start_new_session=True, **piped | streams)

    def remove(self):
        with self.lock:
            if self.is_removed:
                return
            self.is_removed = True
        # Whatever has this directory as its root was started by `start`.
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "root").samefile(self.root):
                    os.kill(int(process.name), signal.SIGKILL)
        shutil.rmtree(self.root, ignore_errors=True)


def find(name):
    machine = machines.get(name)
    return machine if machine and machine.is_alive() else None


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def finish(process, timeout):
    """Its stdout, its stderr, and its exit code or `None` if it was killed at its timeout."""
    try:
        return *process.communicate(timeout=timeout), process.returncode
    except subprocess.TimeoutExpired:
        kill_group(process)
        return *process.communicate(), None


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]
