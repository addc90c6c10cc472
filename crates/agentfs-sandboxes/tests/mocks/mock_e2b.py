"""E2B. It leaves out an exit code of 0, cuts frames anywhere, and its login shell has its say.

With `cap`, a sandbox has run for as long as the plan allows. With `outage`, a gateway answers the
API's next three requests about it.
"""

import base64
import json
import struct
import time
import uuid

from machine import Machine, find, finish, machines, pieces
from web import KEY, Refusal, refuse_image, route, throttle

LONGEST_RUN = 3600

created = {}  # By idempotency key.


class Sandbox(Machine):
    """At its timeout it is paused, if it was made so, and otherwise deleted."""

    def __init__(self, wanted):
        super().__init__(wanted.get("timeout", 300), wanted["templateID"])
        self.pauses, self.retention = wanted.get("autoPause"), wanted.get("pausedRetentionSeconds")
        self.started, self.is_paused, self.outage = time.monotonic(), False, []
        self.path(".profile").write_text("echo Welcome\n")

    def is_alive(self):
        self.is_paused |= bool(self.pauses) and time.monotonic() > self.ends
        return not self.is_paused and super().is_alive()

    def exists(self):
        return self.is_alive() or not self.is_removed

    def extend(self, lifetime):
        if self.is_paused:
            self.started = time.monotonic()
        super().extend(min(lifetime, self.started + LONGEST_RUN - time.monotonic()))
        self.is_paused = False

    def describe(self):
        return super().describe() | {"retention": self.retention}

    def disturb(self, what):
        if what == "cap":
            self.ends = time.monotonic()
            self.started = self.ends - LONGEST_RUN
        elif what == "outage":
            self.outage = [502, 503, 504]
        else:
            super().disturb(what)


def check_key(request):
    if (key := request.headers.get("X-API-Key")) != KEY:
        raise Refusal(401, f"invalid API key {key}")


def named(request, name):
    check_key(request)
    if not (machine := machines.get(name)) or not machine.exists():
        raise Refusal(404, "the sandbox does not exist")
    if machine.outage:
        raise Refusal(machine.outage.pop(0), "no answer from upstream")
    return machine


def about(machine):
    ids = {"sandboxID": machine.id, "templateID": machine.image, "clientID": "mock"}
    return ids | {"envdVersion": "0.6.13", "envdAccessToken": machine.token}


@route("POST /e2b/v2/sandboxes")
def create(request):
    check_key(request)
    wanted = request.json()
    refuse_image(wanted["templateID"])
    if wanted.get("timeout", 300) > LONGEST_RUN:
        raise Refusal(400, "the timeout cannot be more than 1 hour")
    if wanted.get("pausedRetentionSeconds", 3600) < 3600:
        raise Refusal(400, "the retention cannot be less than 1 hour")
    if (key := request.headers.get("Idempotency-Key", uuid.uuid4())) not in created:
        created[key] = Sandbox(wanted)
        if wanted["templateID"] == "unheard":
            raise Refusal(504, "no answer from upstream")
    request.reply(201, about(created[key]))


@route("POST /e2b/v2/sandboxes/([^/]+)/connect")
def connect(request, name):
    was_running = name in machines and not machines[name].is_paused
    machine = named(request, name)
    # The service takes a moment to pause a sandbox, and until then can neither extend nor wake it.
    if was_running and time.monotonic() > machine.started + LONGEST_RUN:
        raise Refusal(400, "Max instance length exceeded")
    status = 201 if machine.is_paused else 200
    machine.extend(request.json().get("timeout", 300))
    request.reply(status, about(machine))


@route("DELETE /e2b/sandboxes/([^/]+)")
def delete(request, name):
    named(request, name).remove()
    request.reply(204)


def reached(request):
    if not (machine := find(request.headers.get("E2b-Sandbox-Id"))):
        raise Refusal(502, "The sandbox was not found")
    if request.headers.get("E2b-Sandbox-Port") != "49983":
        raise Refusal(502, "the port is not open")
    if request.headers.get("X-Access-Token") != machine.token:
        raise Refusal(401, "invalid access token")
    throttle(machine)
    return machine


def frame(message, flags=0):
    data = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


@route(r"POST /e2b/envd/process\.Process/Start")
def run(request):
    machine = reached(request)
    if (fault := machine.next_fault()) == "busy":
        raise Refusal(429, "too many requests", {"Retry-After": "0"})
    wanted = json.loads(request.body[5:])["process"]
    timeout = int(request.headers.get("Connect-Timeout-Ms", 0)) / 1000 or None
    process = machine.start([wanted["cmd"], *wanted["args"]])
    if fault == "gateway":
        finish(process, timeout)
        raise Refusal(503, "no answer from upstream")
    request.begin_stream("application/connect+json")
    request.chunk(frame({"event": {"start": {"pid": process.pid}}}))
    stdout, stderr, code = finish(process, timeout)

    events = [{"keepalive": {}}]
    for name, data in {"stderr": stderr, "stdout": stdout}.items():
        events += [{"data": {name: base64.b64encode(it).decode()}} for it in pieces(data, 32_767)]
    last = {}
    if code is None:
        last = {"error": {"code": "deadline_exceeded", "message": "the deadline was exceeded"}}
    else:
        end = {"exitCode": max(code, -1)} if code else {}
        events.append({"end": end | {"exited": code >= 0, "status": f"exit status {code}"}})
    stream = b"".join(frame({"event": event}) for event in events) + frame(last, flags=2)
    if fault == "cut":
        request.chunk(stream[: len(stream) // 2])
        return request.cut()
    for chunk in [stream[:3], *pieces(stream[3:], 50_001), b""]:
        request.chunk(chunk)


@route("POST /e2b/envd/files")
def upload(request):
    path = reached(request).path(request.query["path"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(request.file())
    request.reply(200, [{"name": path.name, "type": "file", "path": request.query["path"]}])


@route("GET /e2b/envd/files")
def download(request):
    path = reached(request).path(request.query["path"])
    if not path.is_file():
        raise Refusal(400 if path.exists() else 404, "there is no such file")
    request.reply(200, path.read_bytes())
