"""LangSmith's Context Hub and sandbox APIs on loopback. Usage: mock.py PORT API_KEY

LangSmith's own client runs against it too, in the wheel's tests, to keep it true to the protocol.
A sandbox that it is asked to make is a machine of the other vendors' mocks. Any other name is only
a local shell, and one that starts with `flaky` breaks its streams.
"""

import base64
import email.parser
import email.policy
import hashlib
import json
import re
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

sys.path.append(str(Path(__file__).parents[2] / "agentfs-sandboxes/tests/mocks"))
from machine import Machine, find, machines

PORT, KEY = int(sys.argv[1]), sys.argv[2]
TENANT = "acme"
NOW = "2026-01-01T00:00:00Z"
CHUNK = 16_381  # Odd, so that chunks split characters.
BUFFER = 200_000

lock = threading.Lock()
repos = {}  # name -> [(hash, files)]
commands = {}  # id -> Command


class Command:
    def __init__(self, request, machine):
        self.request, self.machine = request, machine
        self.ended = threading.Event()
        self.responses = 0

    def run(self):
        argv = [self.request["shell"], "-c", self.request["command"]]
        if self.machine:
            process = self.machine.start(argv)
            self.result = subprocess.CompletedProcess(argv, 0, *process.communicate())
            self.result.returncode = process.returncode
        else:
            self.result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
        self.ended.set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def route(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("x-api-key") != KEY:
            return self.reply(401, {"detail": "bad key"})
        box = re.match("/(?:data|api/v2/sandboxes/boxes)/([^/]+)", url.path)
        self.machine = box and find(box[1])
        if box and not self.machine and (box[1] in machines or box[1].startswith("agentfs-")):
            return self.reply(404, {"detail": "no such sandbox"})
        if self.machine and url.path.startswith("/data"):
            self.machine.extend(self.machine.lifetime)
        hub = rf"/v1/platform/hub/repos/(?:-|{TENANT})/([^/]+)/directories"
        for pattern, handle in [
            (f"GET {hub}", self.pull),
            (f"POST {hub}/commits", self.commit),
            ("GET /settings", self.settings),
            (f"GET /repos/(?:-|{TENANT})/([^/]+)", self.exists),
            ("POST /repos", self.create),
            ("GET /api/v2/sandboxes/boxes/([^/]+)", self.box),
            ("POST /api/v2/sandboxes/boxes", self.make_box),
            ("DELETE /api/v2/sandboxes/boxes/[^/]+", self.delete_box),
            ("POST /data/[^/]+/upload", self.upload),
            ("GET /data/[^/]+/download", self.download),
            ("POST /data/([^/]+)/execute/stream/(start|resume)", self.stream),
        ]:
            if found := re.fullmatch(pattern, f"{self.command} {url.path}"):
                return handle(*found.groups())
        return self.reply(404, {"detail": "no such route"})

    do_GET = do_POST = do_DELETE = route

    def settings(self):
        tenant = {"id": str(uuid.UUID(int=1)), "display_name": "Acme", "tenant_handle": TENANT}
        self.reply(200, tenant | {"created_at": NOW})

    def exists(self, name):
        self.reply(200 if name in repos else 404, {})

    def create(self):
        name = json.loads(self.body)["repo_handle"]
        with lock:
            status = 409 if name in repos else 200
            repos.setdefault(name, [])
        self.reply(status, {})

    def pull(self, name):
        wanted = self.query.get("commit", "")
        for digest, files in reversed(repos.get(name, [])):
            if digest.startswith(wanted) and self.query["repo_type"] == "agent":
                ids = {"commit_id": str(uuid.UUID(digest[:32])), "commit_hash": digest}
                return self.reply(200, ids | {"files": files})
        return self.reply(404, {"detail": "no such commit"})

    def commit(self, name):
        request = json.loads(self.body)
        parent = request.get("parent_commit")
        with lock:
            if name not in repos:
                return self.reply(404, {"detail": "no such repository"})
            head, files = repos[name][-1] if repos[name] else ("", {})
            if parent is not None and not (len(parent) >= 8 and head.startswith(parent)):
                return self.reply(409, {"detail": "the parent is not the latest commit"})
            files = {path: item for path, item in (files | request["files"]).items() if item}
            digest = hashlib.sha256(uuid.uuid4().bytes).hexdigest()
            repos[name].append((digest, files))
        commit = {"id": str(uuid.UUID(digest[:32])), "commit_hash": digest, "created_at": NOW}
        return self.reply(200, {"commit": commit})

    def box(self, name):
        url = f"http://127.0.0.1:{PORT}/data/{name}"
        self.reply(200, {"name": name, "id": name, "status": "ready", "dataplane_url": url})

    def make_box(self):
        wanted = json.loads(self.body)
        lifetime = wanted.get("idle_ttl_seconds", 600)
        if lifetime % 60 or wanted.get("delete_after_stop_seconds", 0) % 60:
            return self.reply(422, {"detail": "a time must be a multiple of 60"})
        if wanted.get("snapshot") == "quota":
            return self.reply(429, {"detail": {"message": "the account has its most sandboxes"}})
        if wanted.get("snapshot") == "missing":
            return self.reply(422, {"detail": "the snapshot 'missing' was not found"})
        return self.box(Machine(lifetime, wanted.get("snapshot"), wanted.get("name")).id)

    def delete_box(self):
        self.machine.remove()
        self.reply(200, {})

    def file(self):
        return (self.machine.path if self.machine else Path)(self.query["path"])

    def upload(self):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        form = email.parser.BytesHeaderParser(policy=email.policy.HTTP).parsebytes(head)
        part = self.body.split(b"\r\n--" + form.get_boundary().encode() + b"--")[0]
        headers, _, content = part.partition(b"\r\n\r\n")
        if b'name="file"; filename="file"' not in headers:
            return self.reply(422, {"detail": "no part named file"})
        self.file().write_bytes(content)
        return self.reply(200, {})

    def download(self):
        path = self.file()
        if not path.is_file():
            return self.reply(404, {"detail": {"error": "FileNotFound", "message": "not found"}})
        return self.reply(200, path.read_bytes())

    def event(self, name, **data):
        self.wfile.write(f"event: {name}\ndata: {json.dumps(data)}\n\n".encode())

    def stream(self, box, verb):
        request = json.loads(self.body)
        with lock:
            if verb == "start" and request["command_id"] not in commands:
                command = commands[request["command_id"]] = Command(request, self.machine)
                threading.Thread(target=command.run, daemon=True).start()
            command = commands.get(request["command_id"])
        if command is None:
            return self.reply(404, {"detail": {"error": "CommandNotFound", "message": "gone"}})
        command.responses += 1
        flaky = box.startswith("flaky")
        self.close_connection = True
        if flaky and command.responses == 1:
            # It runs, but the client hears nothing, or a gateway's error.
            return self.reply(503, {"detail": "no upstream"}) if box == "flaky-gateway" else None
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.event("started", command_id=request["command_id"], pid=1)
        while not command.ended.wait(5):
            self.wfile.write(b": still here\n\n")
        return self.send_output(command, request, flaky)

    def send_output(self, command, request, flaky):
        streams = {"stdout": command.result.stdout, "stderr": command.result.stderr}
        offsets = {name: request.get(f"{name}_offset", 0) for name in streams}
        sent = 0
        for name, data in streams.items():
            while chunk := data[offsets[name] : offsets[name] + CHUNK]:
                if sent > BUFFER:
                    cursor = {f"{name}_offset": offset for name, offset in offsets.items()}
                    return self.event("ack_required", **cursor)
                self.event(name, offset=offsets[name], data=base64.b64encode(chunk).decode())
                offsets[name] += len(chunk)
                sent += len(chunk)
                if flaky and command.responses == 2:
                    return self.wfile.write(b'event: stdout\ndata: {"offs')
                if flaky and command.responses == 3:
                    return self.event("error", error_type="ServerShuttingDown", error="bye")
            self.event("stream_end", stream=name, offset=offsets[name])
        return self.event("exit", exit_code=command.result.returncode)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


Server(("127.0.0.1", PORT), Handler).serve_forever()
