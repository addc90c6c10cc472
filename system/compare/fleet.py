"""`agentfs serve`: what HTTP adds to a call, and what many tenants cost. Then `agentfs store`."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from operations import median_ms
from server import Call, megabytes, serve

CONFIG = """
[mounts]
"/memories/" = "URL&namespace={user}"

[[quotas]]
path = "/memories/"
max_total_bytes = 10_000_000

[threads]
store = "URL&namespace={user}&namespace=threads"

[server.jwt]
issuer = "https://id.example"
audience = "agentfs"
jwks = "KEYS"
vars = { user = "sub" }
"""
TEXT = "A line of a note that an agent keeps.\n" * 50
CALLS: dict[str, Call] = {
    "read": ("read_file", {"file_path": "/memories/note.md"}),
    "write": ("write_file", {"file_path": "/memories/note.md", "content": TEXT}),
    "grep": ("grep", {"pattern": "agent", "path": "/memories"}),
}


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer:
    """Signs with RS256, as most identity providers do."""

    def __init__(self, keys: Path) -> None:
        self.key = rsa.generate_private_key(65537, 2048)
        modulus = encode(self.key.public_key().public_numbers().n.to_bytes(256))
        keys.write_text(json.dumps({"keys": [{"kty": "RSA", "n": modulus, "e": "AQAB"}]}))

    def token(self, user: str) -> str:
        expiry = int(time.time()) + 3600
        claims = {"iss": "https://id.example", "aud": "agentfs", "exp": expiry, "sub": user}
        message = ".".join(encode(json.dumps(it).encode()) for it in [{"alg": "RS256"}, claims])
        signature = self.key.sign(message.encode(), padding.PKCS1v15(), hashes.SHA256())
        return f"{message}.{encode(signature)}"


class Connection:
    """A client that does as little as the one for stdio, so that only the servers differ."""

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        self.host = address.netloc
        self.stream = socket.create_connection((address.hostname, address.port)).makefile("rwb")

    def call(self, token: str, call: Call) -> None:
        params = {"name": call[0], "arguments": call[1]}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        request = (
            f"POST /mcp HTTP/1.1\r\nHost: {self.host}\r\nAuthorization: Bearer {token}\r\n"
            "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"
            f"MCP-Protocol-Version: 2025-06-18\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        )
        self.stream.write(request.encode())
        self.stream.flush()
        length = 0
        while line := self.stream.readline().strip().lower():
            if line.startswith(b"content-length:"):
                length = int(line.split()[1])
        reply = json.loads(self.stream.read(length))
        if "result" not in reply or reply["result"].get("isError"):
            raise SystemExit(f"a call failed: {reply}")


@contextlib.contextmanager
def replica(config: Path) -> Iterator[tuple[int, Connection]]:
    """Gives its process id too."""
    binary, log = os.environ["AGENTFS_BINARY"], config.with_suffix(".log")
    command = [binary, "--config", str(config), "serve", "--listen", "127.0.0.1:0"]
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            while not log.read_text().endswith("\n"):
                time.sleep(0.05)
            yield process.pid, Connection(log.read_text().split()[-1])
        finally:
            process.terminate()


def configure(scratch: Path, postgres: str) -> tuple[Path, Issuer]:
    url, keys = f"{postgres}?namespace={uuid.uuid4().hex}", scratch / "keys.json"
    (scratch / "fleet.toml").write_text(CONFIG.replace("URL", url).replace("KEYS", str(keys)))
    return scratch / "fleet.toml", Issuer(keys)


def calls(scratch: Path, postgres: str) -> dict[str, dict[str, float]]:
    """In turns, so that both meet the same noise."""
    config, issuer = configure(scratch, postgres)
    # Under stdio a quota is not exact unless it is told to be.
    config.write_text(config.read_text().replace("[threads]", "exact = true\n[threads]"))
    token = issuer.token("ann")
    rows: dict[str, dict[str, float]] = {"stdio": {}, "HTTP": {}, "added": {}}
    with serve("--config", str(config), "--var", "user=ann") as stdio, replica(config) as (_, http):
        stdio.call(CALLS["write"])

        def both(call: Call) -> tuple[float, float]:
            # Each server's write would be stale after the other's.
            stdio.call(CALLS["read"])
            over_stdio = median_ms(lambda: stdio.call(call), 0.3)
            http.call(token, CALLS["read"])
            return over_stdio, median_ms(lambda: http.call(token, call), 0.3)

        for name, call in CALLS.items():
            columns = zip(*(both(call) for _ in range(7)), strict=True)
            rows["stdio"][name], rows["HTTP"][name] = (sorted(it)[3] for it in columns)
            rows["added"][name] = rows["HTTP"][name] - rows["stdio"][name]
    return rows


def tenants(scratch: Path, postgres: str) -> dict[str, dict[str, float]]:
    """Each tenant writes a memory and a scratch file, and reads one back."""
    config, issuer = configure(scratch, postgres)
    work = [CALLS["write"], ("write_file", {"file_path": "/plan.md", "content": TEXT})]
    rows: dict[str, dict[str, float]] = {}
    with replica(config) as (process, http):
        for number in range(1, 10_001):
            token = issuer.token(f"user-{number}" if number % 10 else f"{'顧客' * 40}-{number}")
            for call in [*work, CALLS["read"]]:
                http.call(token, call)
            if number in (1, 1_000, 2_000, 5_000, 10_000):
                rows[f"{number:,} tenants"] = {"resident": megabytes(process, "VmRSS")}
    return rows


def store_commands(scratch: Path, postgres: str) -> dict[str, dict[str, float]]:
    """Takes what `tenants` has left in Postgres round the stores, and checks what comes back."""
    first, second = f"sqlite://{scratch}/first.db", f"sqlite://{scratch}/second.db"
    before, after = scratch / "before.tar", scratch / "after.tar"
    steps = {
        "list Postgres": ["list", postgres],
        "copy to SQLite": ["copy", postgres, first],
        "erase Postgres": ["erase", postgres, "--yes"],
        "export SQLite": ["export", first, str(before)],
        "copy to Postgres": ["copy", first, postgres],
        "copy again": ["copy", first, postgres],
        "export Postgres": ["export", postgres, str(after)],
        "import to SQLite": ["import", second, str(after)],
    }

    def seconds(arguments: list[str]) -> float:
        start, command = time.perf_counter(), [os.environ["AGENTFS_BINARY"], "store", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    rows = {name: {"seconds": seconds(arguments)} for name, arguments in steps.items()}
    seconds(["export", second, str(after)])
    if before.read_bytes() != after.read_bytes():
        raise SystemExit("the files did not come back the same")
    return rows
