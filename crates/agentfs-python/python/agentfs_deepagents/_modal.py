"""Modal's sandboxes, through its own SDK. It has been tested only against a mock."""

import math
from typing import Any

from ._transport import TRANSFER_SECONDS, Transport, TransportError, check_transfer

# The SDK buffers at most 2 MiB of input.
_CHUNK_BYTES = 1 << 20
_MISSING = 44
_GONE = "the Modal sandbox has gone, and its files with it: it was stopped, or its time ran out"
# By name, so that this package needs no Modal of its own.
_REFUSALS = {
    "AuthError": "Modal refused the token, which may be wrong or expired",
    "PermissionDeniedError": "Modal refused access to the sandbox",
    "ResourceExhaustedError": "a quota of the Modal account is used up",
    "SandboxPaused": "the Modal sandbox is paused. Its files are kept, and its owner can resume it",
    "ConflictError": _GONE,
    "NotFoundError": _GONE,
    "SandboxTerminatedError": _GONE,
    "SandboxTimeoutError": _GONE,
}


class ModalTransport(Transport):
    """The way to a `modal.Sandbox`. It stays yours: give it a `timeout`, and terminate it."""

    def __init__(self, sandbox: Any) -> None:
        self._sandbox = sandbox

    def run(self, script: str, timeout: float) -> tuple[bytes, bytes, int]:
        # Arguments are capped at 64 KiB, so it goes on stdin. The shell reads the whole group
        # before running any of it, so half a script never runs.
        return self._exec(["sh"], f"{{\n{script}\n}} </dev/null\n".encode(), timeout)

    def upload(self, path: str, data: bytes) -> None:
        argv = ["sh", "-c", 'umask 077; cat > "$0"', path]
        check_transfer(self._exec(argv, data, TRANSFER_SECONDS)[2])

    def download(self, path: str) -> bytes | None:
        argv = ["sh", "-c", f'[ -f "$0" ] || exit {_MISSING}; cat "$0"', path]
        data, _, exit_code = self._exec(argv, b"", TRANSFER_SECONDS)
        if exit_code == _MISSING:
            return None
        check_transfer(exit_code)
        return data

    def _exec(self, argv: list[str], stdin: bytes, timeout: float) -> tuple[bytes, bytes, int]:
        try:
            process = self._sandbox.exec(*argv, text=False, timeout=math.ceil(timeout))
        except Exception as error:
            if reason := _REFUSALS.get(type(error).__name__):
                raise TransportError(reason) from error
            raise
        for start in range(0, len(stdin), _CHUNK_BYTES):
            if start:
                process.stdin.drain()
            process.stdin.write(stdin[start : start + _CHUNK_BYTES])
        process.stdin.write_eof()
        process.stdin.drain()
        return process.stdout.read(), process.stderr.read(), process.wait()
