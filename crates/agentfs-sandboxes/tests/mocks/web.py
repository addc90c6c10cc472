"""The little of a web framework that the mocks need, and the routes by which tests control them."""

import itertools
import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from machine import machines

KEY = sys.argv[2]
routes = []
_requests = itertools.count(1)


class Refusal(Exception):
    def __init__(self, status, message, headers=None, **more):
        self.status, self.headers = status, headers or {}
        self.body = {"code": status, "message": message} | more


def route(pattern):
    def add(handle):
        routes.append((re.compile(pattern), handle))
        return handle

    return add


def throttle(machine):
    """Turn a request away now and then, and count those that are let through."""
    if next(_requests) % 199 == 0:
        raise Refusal(429, "too many requests", {"Retry-After": "0"})
    machine.requests += 1


def refuse_image(image):
    if image == "missing":
        raise Refusal(400, "the image 'missing' was not found")
    if image == "quota":
        raise Refusal(429, "the account has its most sandboxes running")


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        self.url = urlsplit(self.path)
        self.query = dict(parse_qsl(self.url.query))
        self.body = self.read_body()
        try:
            for pattern, handle in routes:
                if found := pattern.fullmatch(f"{self.command} {unquote(self.url.path)}"):
                    return handle(self, *found.groups())
            raise Refusal(404, f"no such route: {self.command} {self.url.path}")
        except Refusal as refusal:
            return self.reply(refusal.status, refusal.body, refusal.headers)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def json(self):
        return json.loads(self.body or "{}")

    def file(self):
        boundary = self.headers.get_param("boundary").encode()
        headers, _, content = self.body.rpartition(b"\r\n--" + boundary)[0].partition(b"\r\n\r\n")
        if b'name="file"' not in headers:
            raise Refusal(400, "no part is named file")
        return content

    def reply(self, status, body=b"", headers=None):
        is_json = not isinstance(body, bytes)
        data = json.dumps(body).encode() if is_json else body
        kind = "application/json" if is_json else "application/octet-stream"
        self.begin(status, {"Content-Type": kind, "Content-Length": len(data)} | (headers or {}))
        self.wfile.write(data)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def begin_stream(self, kind):
        self.begin(200, {"Content-Type": kind, "Transfer-Encoding": "chunked"})

    def chunk(self, data):
        """An empty one ends the stream."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def cut(self):
        self.close_connection = True


@route("GET /control/([^/]+)")
def describe(request, name):
    request.reply(200, machines[name].describe())


@route("POST /control/([^/]+)/([a-z]+)")
def disturb(request, name, what):
    machines[name].disturb(what)
    request.reply(200, {})


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)
