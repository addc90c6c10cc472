"""Modal's gRPC servers, and a relay to them. Usage: mock_modal.py PORT KEY [IMAGE]

The conformance suite is in Rust, and `ModalTransport` is in Python. So the suite posts its requests
to PORT, and they go on through that class and Modal's own SDK. With IMAGE, they go to a sandbox of
it on the real service. `POST /modal/sandboxes` gives any other client a mock sandbox of its own.
"""

import asyncio
import base64
import functools
import os
import signal
import socket
import subprocess
import sys
import threading
import types
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server as GrpcServer
from machine import Machine, find, kill_group, pieces
from web import KEY, Request, Server, route

listener = socket.create_server(("127.0.0.1", 0))
URL = f"http://127.0.0.1:{listener.getsockname()[1]}"
IMAGE = sys.argv[3] if len(sys.argv) > 3 else None
if not IMAGE:
    os.environ |= {"MODAL_SERVER_URL": URL, "MODAL_TOKEN_ID": "id", "MODAL_TOKEN_SECRET": KEY}

# The package without its `__init__`, which needs the extension module.
package = sys.modules["agentfs_deepagents"] = types.ModuleType("agentfs_deepagents")
package.__path__ = [str(Path(__file__).parents[3] / "agentfs-python/python/agentfs_deepagents")]

import modal  # noqa: E402
from agentfs_deepagents._modal import ModalTransport  # noqa: E402
from modal_proto import api_pb2 as api  # noqa: E402
from modal_proto import task_command_router_pb2 as router  # noqa: E402

MAX_ARGUMENT_BYTES = 64 << 10
threads = ThreadPoolExecutor(256)
handlers, processes = {}, {}


def rpc(service, method, request_type, reply_type, streams=False):
    def add(handle):
        async def serve(stream):
            if "ModalClient" in service and stream.metadata["x-modal-token-secret"] != KEY:
                raise GRPCError(Status.UNAUTHENTICATED, "the token is not valid")
            request = await stream.recv_message()
            replies = await asyncio.get_running_loop().run_in_executor(threads, handle, request)
            for reply in replies if streams else [replies]:
                await stream.send_message(reply_type(**reply))

        cardinality = Cardinality.UNARY_STREAM if streams else Cardinality.UNARY_UNARY
        handlers[f"/{service}/{method}"] = Handler(serve, cardinality, request_type, reply_type)

    return add


def control(method):
    types = getattr(api, f"{method}Request"), getattr(api, f"{method}Response")
    return rpc("modal.client.ModalClient", method, *types)


def command(method, streams=False):
    types = getattr(router, f"{method}Request"), getattr(router, f"{method}Response")
    return rpc("modal.task_command_router.TaskCommandRouter", method, *types, streams)


def named(name):
    if not (machine := find(name)):
        raise GRPCError(Status.NOT_FOUND, "the sandbox has already shut down")
    return machine


@control("SandboxWait")
def look_up(request):
    named(request.sandbox_id)
    return {}


@control("SandboxGetTaskId")
def task(request):
    if machine := find(request.sandbox_id):
        return {"task_id": machine.id}
    return {"task_result": api.GenericResult(status=api.GenericResult.GENERIC_STATUS_TERMINATED)}


@control("TaskGetCommandRouterAccess")
def access(request):
    return {"jwt": named(request.task_id).token, "url": URL}


class Process:
    def __init__(self, machine, request):
        self.process = machine.start(request.command_args, stdin=subprocess.PIPE)
        self.streams = [
            threads.submit(it.read) for it in (self.process.stdout, self.process.stderr)
        ]
        self.timeout = request.timeout_secs or None

    def wait(self):
        try:
            return {"code": self.process.wait(self.timeout)}
        except subprocess.TimeoutExpired:
            kill_group(self.process)
            return {"signal": signal.SIGKILL}


@command("TaskExecStart")
def start(request):
    machine = named(request.task_id)
    if sum(map(len, request.command_args)) > MAX_ARGUMENT_BYTES:
        raise GRPCError(Status.INVALID_ARGUMENT, "the arguments are too long")
    machine.requests += 1
    processes[request.exec_id] = Process(machine, request)
    return {}


@command("TaskExecStdinWrite")
def write(request):
    stdin = processes[request.exec_id].process.stdin
    try:
        stdin.write(request.data)
        stdin.close() if request.eof else stdin.flush()
    except BrokenPipeError:
        pass
    return {}


@command("TaskExecStdioRead", streams=True)
def read(request):
    is_stderr = request.file_descriptor == router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDERR
    data = processes[request.exec_id].streams[is_stderr].result()[request.offset :]
    return [{"data": piece} for piece in pieces(data, 65_535)]


@command("TaskExecWait")
def wait(request):
    return processes.pop(request.exec_id).wait()


def new_sandbox():
    return Machine(3600, name=f"sb-{uuid.uuid4().hex[:22]}").id


@functools.cache
def transport():
    if not IMAGE:
        return ModalTransport(modal.Sandbox.from_id(new_sandbox()))
    app = modal.App.lookup("agentfs-conformance", create_if_missing=True)
    image = modal.Image.from_registry(IMAGE)
    return ModalTransport(
        modal.Sandbox.create(app=app, image=image, timeout=3600, idle_timeout=120)
    )


@route("POST /modal/sandboxes")
def create(request):
    request.reply(200, {"id": new_sandbox(), "url": URL})


@route("POST /modal/run")
def run(request):
    *streams, code = transport().run(request.body.decode(), float(request.query["timeout"]))
    request.reply(200, [*(base64.b64encode(it).decode() for it in streams), code])


@route("POST /modal/upload")
def upload(request):
    transport().upload(request.query["path"], request.body)
    request.reply(200)


@route("POST /modal/download")
def download(request):
    data = transport().download(request.query["path"])
    request.reply(404 if data is None else 200, data or b"")


async def serve_grpc():
    server = GrpcServer([types.SimpleNamespace(__mapping__=lambda: handlers)])
    await server.start(sock=listener)
    await server.wait_closed()


listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
threading.Thread(target=asyncio.run, args=[serve_grpc()], daemon=True).start()
Server(("127.0.0.1", int(sys.argv[1])), Request).serve_forever()
