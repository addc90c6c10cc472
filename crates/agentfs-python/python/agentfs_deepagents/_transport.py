"""The way to a sandbox that Python code has made, with any vendor's SDK."""

import base64
import shlex
from abc import ABC, abstractmethod

from ._refusal import Refusal

# A script may become one argument, and Linux allows one 128 KiB.
_CHUNK_BYTES = 45_000
TRANSFER_SECONDS = 120.0
_MISSING = 44


class TransportError(Refusal):
    """A failure that another try would not mend, such as a sandbox that has gone.

    Its message is shown to the model, so it must hold no secret.
    """

    _kind = "invalid_config"


class Transport(ABC):
    """Implement `run`, and `open_backend("transport:", transport=...)` gives a whole backend.

    Its methods are called from several threads at once. Any exception but a `TransportError` is
    logged, and the model is told that the request may or may not have been carried out.
    """

    @abstractmethod
    def run(self, script: str, timeout: float) -> tuple[bytes, bytes, int]:
        """Run a POSIX shell script, and return its stdout, its stderr and its exit code.

        The output must be whole, byte for byte. Never send a script again that may have run.
        """

    def upload(self, path: str, data: bytes) -> None:
        """Create the file at an absolute path. By default it is sent in scripts, which is slow."""
        for start in range(0, len(data) or 1, _CHUNK_BYTES):
            chunk = base64.b64encode(data[start : start + _CHUNK_BYTES]).decode()
            script = f"printf %s '{chunk}' | base64 -d {'>>' if start else '>'} {shlex.quote(path)}"
            check_transfer(self.run(f"umask 077; {script}", TRANSFER_SECONDS)[2])

    def download(self, path: str) -> bytes | None:
        """Fetch the file at an absolute path, or return `None` if there is none."""
        quoted = shlex.quote(path)
        # The mark tells the file from what a login script prints.
        script = f"[ -f {quoted} ] || exit {_MISSING}; echo :; base64 < {quoted}"
        stdout, _, exit_code = self.run(script, TRANSFER_SECONDS)
        if exit_code == _MISSING:
            return None
        check_transfer(exit_code)
        return base64.b64decode(stdout.rpartition(b":")[2])


def check_transfer(exit_code: int) -> None:
    if exit_code != 0:
        raise TransportError("a file could not be moved to or from the sandbox. It may be full")
