"""AgentCore's Code Interpreter, as it is reported to be at its worst.

A command's streams are merged, its line ends become CRLF, its exit code is always 0, and its
process group ends with the call. It has at most 60 KB, and there are at most ten calls at once.
With the fault `exception`, a script is run, and an error follows the 200.
"""

import base64
import hashlib
import hmac
import json
import re
import struct
import subprocess
import threading
import zlib
from urllib.parse import quote

from machine import Machine, find, kill_group, machines
from web import KEY, Refusal, route, throttle

BASE = "/agentcore/code-interpreters/([^/]+)"
NOW = "2026-01-01T00:00:00Z"
MAX_COMMAND_BYTES = 60_000


def refusal(status, kind, message):
    return Refusal(status, message, {"x-amzn-ErrorType": kind})


def check_signature(request):
    form = r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    if not (found := re.fullmatch(form, request.headers.get("Authorization", ""))):
        raise refusal(403, "AccessDeniedException", "the request is not signed")
    if request.headers.get("X-Amz-Security-Token") == "expired-token":
        raise refusal(403, "ExpiredTokenException", "the security token is expired")
    scope, names, signature = found.groups()
    canonical = [
        request.command,
        quote(request.url.path),
        "&".join(sorted(request.url.query.split("&"))),
        "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";")),
        names,
        hashlib.sha256(request.body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{KEY}".encode()
    for part in [
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{request.headers['X-Amz-Date']}\n{scope}\n{digest}",
    ]:
        key = hmac.digest(key, part.encode(), "sha256")
    if key.hex() != signature or scope.split("/")[2] != "bedrock-agentcore":
        raise refusal(403, "InvalidSignatureException", "the signature does not match")


def named(request, name):
    check_signature(request)
    if name not in machines:
        raise refusal(404, "ResourceNotFoundException", "there is no such session")
    return machines[name]


def about(machine):
    times = {"createdAt": NOW, "lastUpdatedAt": NOW}
    return {"codeInterpreterIdentifier": machine.image, "sessionId": machine.id} | times


@route(f"PUT {BASE}/sessions/start")
def start(request, interpreter):
    check_signature(request)
    if interpreter == "quota":
        raise refusal(402, "ServiceQuotaExceededException", "the account has its most sessions")
    if interpreter == "missing":
        raise refusal(404, "ResourceNotFoundException", "the interpreter 'missing' was not found")
    machine = Machine(request.json().get("sessionTimeoutSeconds", 900), interpreter)
    machine.calls = threading.Semaphore(10)
    request.reply(200, about(machine))


@route(f"GET {BASE}/sessions/get")
def look_up(request, _):
    machine = named(request, request.query["sessionId"])
    request.reply(200, about(machine) | {"status": "READY" if machine.is_alive() else "TERMINATED"})


@route(f"PUT {BASE}/sessions/stop")
def stop(request, _):
    if not (machine := named(request, request.query["sessionId"])).is_alive():
        raise refusal(409, "ConflictException", "the session has ended")
    machine.remove()
    request.reply(200, about(machine))


def message(headers, body):
    head, payload = b"", json.dumps(body).encode()
    for name, value in (headers | {":content-type": "application/json"}).items():
        head += (
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        )
    prelude = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    whole = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return whole + struct.pack(">I", zlib.crc32(whole))


def said(text, is_error=False):
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def execute(machine, command):
    if len(command.encode()) > MAX_COMMAND_BYTES:
        raise refusal(400, "ValidationException", "the command is too long")
    process = machine.start(["sh", "-c", command], stderr=subprocess.STDOUT)
    printed = process.communicate()[0].decode(errors="replace").replace("\n", "\r\n")
    kill_group(process)
    return said("") | {"structuredContent": {"stdout": printed, "stderr": "", "exitCode": 0}}


def write(machine, content):
    if any(file["path"].startswith("/") for file in content):
        return said("a path must be relative", is_error=True)
    for file in content:
        data = base64.b64decode(file["blob"]) if "blob" in file else file["text"].encode()
        machine.path(file["path"]).write_bytes(data)
    return said("the files were written")


def read(machine, paths):
    content = []
    for name in paths:
        if name.startswith("/") or not machine.path(name).is_file():
            return said("there is no such file", is_error=True)
        try:
            resource = {"text": machine.path(name).read_text("utf-8")}
        except UnicodeDecodeError:
            resource = {"blob": base64.b64encode(machine.path(name).read_bytes()).decode()}
        content.append({"type": "resource", "resource": resource | {"uri": f"file:///{name}"}})
    return {"content": content, "isError": False}


@route(f"POST {BASE}/tools/invoke")
def invoke(request, _):
    machine = named(request, request.headers["x-amzn-code-interpreter-session-id"])
    if not find(machine.id):
        raise refusal(400, "ValidationException", "the session is not active")
    throttle(machine)
    if (fault := machine.next_fault()) == "busy" or not machine.calls.acquire(blocking=False):
        raise refusal(429, "ThrottlingException", "too many requests")
    try:
        call = request.json()
        tool = {"executeCommand": execute, "writeFiles": write, "readFiles": read}[call["name"]]
        result = tool(machine, **call["arguments"])
    finally:
        machine.calls.release()
    if fault == "gateway":
        raise refusal(503, "ServiceUnavailableException", "no answer from upstream")
    stream = message({":message-type": "event", ":event-type": "result"}, result)
    if fault == "exception":
        headers = {":message-type": "exception", ":exception-type": "throttlingException"}
        stream = message(headers, {"message": "slow down"})
    request.begin_stream("application/vnd.amazon.eventstream")
    if fault == "cut":
        request.chunk(stream[: len(stream) // 2])
        return request.cut()
    request.chunk(stream)
    request.chunk(b"")
