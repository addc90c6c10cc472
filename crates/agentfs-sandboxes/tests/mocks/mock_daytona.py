"""Daytona v2. A sandbox boots for a while, tokens expire, waits end early, and logs come in pages.

With the fault `evict`, the start of a script's output is lost.
"""

import base64
import threading
import time
import uuid

from machine import Machine, find, finish, machines, pieces
from web import KEY, Refusal, refuse_image, route, throttle

NOW = "2026-01-01T00:00:00Z"
LONGEST_WAIT = 1
FRAMES_IN_A_PAGE = 8
REQUESTS_FOR_A_TOKEN = 500

created = {}  # By idempotency key.
processes = {}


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
    status = "running" if time.monotonic() > machine.booted else "booting"
    if machine.image == "broken" and status == "running":
        status = "failed"
    return {
        "id": machine.id,
        "name": machine.id,
        "status": status if machine.is_alive() else "deleted",
        "error": "the image has no layers" if status == "failed" else None,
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
    refuse_image(wanted["image"])
    if key not in created:
        policy = wanted.get("lifecycle_policy", {})
        lifetime = policy["idle_expiry_seconds"] if policy.get("on_idle_timeout") else 3600
        created[key] = Machine(lifetime, wanted["image"])
        created[key].booted = time.monotonic() + 0.05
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
def keep_alive(request, name):
    (machine := running(request, name)).extend(machine.lifetime)
    request.reply(204)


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
