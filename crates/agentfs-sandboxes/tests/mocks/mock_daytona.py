"""Daytona v2. A sandbox boots for a while, tokens expire, waits end early, and logs come in pages.

With the fault `evict`, the start of a script's output is lost. With the image `brief` the
platform's own timeout is short, and with `queued` there is never room for the sandbox.
"""

import base64
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta

from machine import Machine, find, finish, machines, pieces
from web import KEY, Refusal, refuse_image, route, throttle

NOW = "2026-01-01T00:00:00Z"
LONGEST_WAIT = 1
FRAMES_IN_A_PAGE = 8
REQUESTS_FOR_A_TOKEN = 500
SHORTEST_IDLE = 60
# The queue's clock runs fast, so that a test can wait for minutes but not for a day.
QUEUE_SPEED = 1000

created = {}  # By idempotency key.
processes = {}


class Sandbox(Machine):
    """It is deleted by whichever comes first: its timeout by the wall clock, or being idle."""

    def __init__(self, wanted):
        image, policy = wanted["image"], wanted.get("lifecycle_policy", {})
        super().__init__(policy.get("timeout_seconds", 3 if image == "brief" else 300), image)
        # What a request leaves out comes from the project's defaults.
        idle = policy.get("idle_expiry_seconds", SHORTEST_IDLE)
        self.idle_seconds = None if idle == -1 else max(idle, SHORTEST_IDLE)
        self.active = time.monotonic()
        queue = wanted.get("create_timeout_seconds", 86_400) / QUEUE_SPEED
        self.settles = self.active + (queue if image == "queued" else 0.05)

    def is_alive(self):
        if self.idle_seconds and time.monotonic() > self.active + self.idle_seconds:
            self.remove()
        return super().is_alive()

    def describe(self):
        return super().describe() | {"idle_seconds": self.idle_seconds}

    def status(self):
        if not self.is_alive():
            return "deleted", None
        if time.monotonic() < self.settles:
            return "queued" if self.image == "queued" else "booting", None
        error = {"broken": "the image has no layers", "queued": "queue_timed_out"}.get(self.image)
        return "failed" if error else "running", error

    def policy(self):
        def stamp(moment):
            return (datetime.now(UTC) + timedelta(seconds=moment - time.monotonic())).isoformat()

        timeout = {"timeout_seconds": self.lifetime, "timeout_at": stamp(self.ends)}
        policy = timeout | {"last_activity_at": stamp(self.active), "wake_on_request": False}
        return {"id": self.id, "lifecycle_policy": policy | {"on_timeout": "delete"}}


def refusal(status, code, message):
    return Refusal(status, message, code=code, source="API")


def check_key(request):
    if (key := request.headers.get("Authorization")) != f"Bearer {KEY}":
        raise refusal(401, "UNAUTHORIZED", f"{key} is not valid")


def named(request, name):
    check_key(request)
    if name not in machines:
        raise refusal(404, "NOT_FOUND", "there is no such sandbox")
    return machines[name]


def running(request, name):
    if not (machine := named(request, name)).is_alive():
        raise refusal(409, "SANDBOX_NOT_RUNNING", "the sandbox is not running")
    return machine


def about(request, machine):
    status, error = machine.status()
    return {
        "id": machine.id,
        "name": machine.id,
        "status": status,
        "error": error,
        "toolbox_proxy_url": f"http://{request.headers['Host']}/daytona/toolbox",
        "class": "container",
        "region_id": "mock",
        "port_map": [],
    } | dict.fromkeys(["cores_max", "cpu", "disk_mib", "memory_mib"], 1)


@route("POST /daytona/sandboxes")
def create(request):
    check_key(request)
    wanted, key = request.json(), request.headers["Idempotency-Key"]
    if "image" not in wanted:
        raise refusal(400, "DEFAULT_IMAGE_NOT_CONFIGURED", "no default image is configured")
    # An image is named as it was registered, and never as its registry names it.
    if wanted["image"] == "missing" or ":" in wanted["image"]:
        raise refusal(404, "IMAGE_NOT_FOUND", f"the image '{wanted['image']}' was not found")
    refuse_image(wanted["image"])
    if key not in created:
        created[key] = Sandbox(wanted)
        if wanted["image"] == "unheard":
            return request.cut()
    request.reply(201, about(request, created[key]))


@route("GET /daytona/sandboxes/batch-wait")
def wait_for_many(request):
    time.sleep(0.1)
    found = [named(request, name) for name in request.query["ids"].split(",")]
    request.reply(200, {"sandboxes": [about(request, machine) for machine in found]})


@route("GET /daytona/sandboxes/([^/]+)")
def look_up(request, name):
    request.reply(200, about(request, named(request, name)))


@route("DELETE /daytona/sandboxes/([^/]+)")
def delete(request, name):
    (machine := named(request, name)).remove()
    request.reply(200, about(request, machine))


@route("POST /daytona/sandboxes/([^/]+)/reset-idle-timer")
def reset_idle_timer(request, name):
    (machine := running(request, name)).active = time.monotonic()
    request.reply(200, machine.policy())


@route("PATCH /daytona/sandboxes/([^/]+)/lifecycle-policy")
def set_timeout(request, name):
    machine = running(request, name)
    machine.lifetime = request.json()["timeout_seconds"]
    machine.ends = time.monotonic() + machine.lifetime
    request.reply(200, machine.policy())


@route("POST /daytona/sandboxes/([^/]+)/access-token")
def mint(request, name):
    token = {"access_token": running(request, name).token, "token_type": "Bearer"}
    request.reply(200, token | {"expires_at": "2999-01-01T00:00:00Z", "operations": ["toolbox"]})


def reached(request, name):
    if not (machine := find(name)):
        raise refusal(409, "SANDBOX_NOT_RUNNING", "the sandbox is not running")
    if request.headers.get("Authorization") != f"Bearer {machine.token}":
        raise refusal(401, "UNAUTHORIZED", "the token has expired")
    throttle(machine)
    machine.active = time.monotonic()
    if machine.requests % REQUESTS_FOR_A_TOKEN == 0:
        machine.renew_token()
    return machine


class Process:
    def __init__(self, machine, wanted, is_evicted):
        self.id, self.is_evicted = f"p{uuid.uuid4().hex}", is_evicted
        self.ended, self.frames = threading.Event(), []
        argv = wanted.get("argv") or ["sh", "-c", wanted["shellCommand"]]
        arguments = (machine.start(argv), wanted.get("timeoutMs", 0) / 1000 or None)
        threading.Thread(target=self.run, args=arguments, daemon=True).start()
        processes[self.id] = self

    def run(self, process, timeout):
        stdout, stderr, code = finish(process, timeout)
        for channel, data in {"stderr": stderr, "stdout": stdout}.items():
            self.frames += [(channel, piece) for piece in pieces(data, 65_535)]
        self.end = (
            {"reason": "timed_out"} if code is None else {"reason": "exited", "exitCode": code}
        )
        self.ended.set()

    def wait(self, milliseconds):
        return self.ended.wait(min(int(milliseconds) / 1000, LONGEST_WAIT))

    def record(self):
        fixed = {"id": self.id, "kind": "exec", "cwd": "/", "stdin": "closed", "createdAt": NOW}
        fixed |= {"keepLogs": "on_exit_ttl", "truncatedHead": self.is_evicted}
        return fixed | (
            {"state": "terminal"} | self.end if self.ended.is_set() else {"state": "running"}
        )

    def logs(self, encoding, cursor):
        has_ended, start = self.ended.is_set(), int(cursor)
        frames = []
        for at, (channel, data) in enumerate(self.frames[start : start + FRAMES_IN_A_PAGE], start):
            text = base64.b64encode(data) if encoding == "base64" else data
            frame = {
                "channel": channel,
                "data": text.decode(errors="replace"),
                "encoding": encoding,
            }
            frames.append(frame | {"cursor": str(at + 1), "timestamp": 1_767_225_600_000})
        end = start + len(frames)
        page = {"frames": frames, "nextCursor": str(end), "truncatedHead": self.is_evicted}
        return page | {"eof": has_ended and end == len(self.frames)}


@route("POST /daytona/toolbox/([^/]+)/processes")
def run(request, name):
    machine = reached(request, name)
    if (fault := machine.next_fault()) == "busy":
        raise refusal(429, "RATE_LIMITED", "too many requests")
    process = Process(machine, request.json(), fault == "evict")
    process.wait(request.query.get("waitMs", 0))
    if fault == "gateway":
        raise refusal(503, "SERVICE_UNAVAILABLE", "no answer from upstream")
    if fault == "cut":
        request.begin_stream("application/json")
        request.chunk(b'{"id": "')
        return request.cut()
    record = process.record()
    if "logs" in request.query and record["state"] == "terminal":
        record["logs"] = process.logs(request.query["logs"], 0)
    request.reply(201, record)


@route("GET /daytona/toolbox/([^/]+)/processes/([^/]+)(/wait|/logs|)")
def follow(request, name, process, what):
    reached(request, name)
    process, query = processes[process], request.query
    if what == "/wait":
        request.reply(
            200, process.end if process.wait(query["timeoutMs"]) else {"reason": "timed_out"}
        )
    elif what == "/logs":
        request.reply(200, process.logs(query.get("encoding", "text"), query.get("cursor", 0)))
    else:
        request.reply(200, process.record())


@route("POST /daytona/toolbox/([^/]+)/files/upload")
def upload(request, name):
    reached(request, name).path(request.query["path"]).write_bytes(request.file())
    request.reply(200, {})


@route("GET /daytona/toolbox/([^/]+)/files/download")
def download(request, name):
    if not (path := reached(request, name).path(request.query["path"])).is_file():
        raise refusal(404, "FILE_NOT_FOUND", "there is no such file")
    request.reply(200, path.read_bytes())
