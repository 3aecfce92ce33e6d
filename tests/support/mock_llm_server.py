"""An OpenAI-compatible server on loopback, with scripted replies."""

import json
import socket
import sys
import threading
import time
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class RecordedCall:
    """A request that the server received, with its API key and arrival time."""

    body: dict
    key: str
    time: float
    path: str
    headers: Message

    @property
    def instructions(self):
        """The system prompt."""
        return self.body["messages"][0]["content"]

    @property
    def data(self):
        """The JSON object of the first user message."""
        content = self.body["messages"][1]["content"]
        return json.loads(content if isinstance(content, str) else content[-1]["text"])


@dataclass
class ErrorReply:
    """An HTTP error response."""

    code: int
    message: str = "scripted error"
    headers: dict = field(default_factory=dict)


@dataclass
class TextReply:
    """A completion with this text and finish reason."""

    content: str | None
    finish_reason: str = "stop"
    prompt_tokens: int = 100


@dataclass
class RawReply:
    """A response with this body, which need not be a completion. A dict is sent as JSON."""

    body: bytes | dict
    code: int = 200
    headers: dict = field(default_factory=dict)


HANG = object()
RESET = object()


class MockLlmServer(ThreadingHTTPServer):
    """Records each call in `calls`, and replies with the result of `script(call)`.

    The script returns a dict to send as the JSON text of a completion, a `TextReply`, an
    `ErrorReply`, a `RawReply`, `HANG` (never reply) or `RESET` (close the connection).
    `listings` has the JSON body of a GET request for each path, such as `/v1/models`.
    """

    request_queue_size = 256

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.calls = []
        self.listings = {}
        self.in_flight = 0
        self.max_in_flight = 0
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may disconnect
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        listing = self.server.listings.get(self.path)
        self._send_response(200 if listing else 404, listing or {}, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        call = RecordedCall(body, key, time.monotonic(), self.path, self.headers)
        server = self.server
        with server.lock:
            server.calls.append(call)
            server.in_flight += 1
            server.max_in_flight = max(server.max_in_flight, server.in_flight)
        try:
            reply = server.script(call)
        finally:
            with server.lock:
                server.in_flight -= 1
        if reply is HANG:
            server.closing.wait(300)
        if reply is HANG or reply is RESET:
            self.close_connection = True
        elif isinstance(reply, ErrorReply):
            self._send_response(reply.code, {"error": {"message": reply.message}}, reply.headers)
        elif isinstance(reply, RawReply):
            self._send_response(reply.code, reply.body, reply.headers)
        else:
            text = reply if isinstance(reply, TextReply) else TextReply(json.dumps(reply))
            self._send_response(200, _build_completion(body, text), {})

    def _send_response(self, code, body, headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _build_completion(request, text):
    message = {"role": "assistant", "content": text.content}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": text.finish_reason}],
        "usage": {
            "prompt_tokens": text.prompt_tokens,
            "completion_tokens": 10,
            "total_tokens": text.prompt_tokens + 10,
        },
    }


def reply_as_conflict_judge(call):
    """Reply as a judge for which "There is no ..." rejects, and only the reference is correct."""
    data = call.data
    if "reference" in data:
        return {"reason": "Rated.", "quality": 4 if data["response"] == data["reference"] else 2}
    rejects = data["response"].startswith("There is no")
    return {"reason": data["question"], "stance": "rejects" if rejects else "accepts"}


def find_free_port():
    """Return a loopback port on which nothing is listening."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
