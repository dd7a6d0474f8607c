"""An OpenAI-compatible service that answers as each test tells it to, however badly."""

import json
import select
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
DONE = b"data: [DONE]\n\n"
HANG = object()  # Says nothing more, until the other end leaves.
CUT = object()  # Drops the connection in the middle of the body.


def delta(finish=None, index=0, **fields):
    return {"choices": [{"index": index, "delta": fields, "finish_reason": finish}]}


def call(index, arguments, name=None, id=None):
    return delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


def usage(prompt, completion, **details):
    return {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": completion, **details}}


HELLO = [
    delta(role="assistant"),
    delta(content="Hello"),
    delta(content=" there"),
    delta("stop"),
    usage(11, 7),
    DONE,
]


@dataclass
class Whole:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


def refusal(status, message, headers=None, **fields):
    return Whole(status, {"error": {"message": message, **fields}}, headers or {})


class MockService(ThreadingHTTPServer):
    """`answers` holds, by model, a Whole, a stream's list of chunks and pauses, or a function of the body."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answers, self.asked, self.left = {}, [], threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def bodies(self, model):
        return [body for _, _, body in self.asked if body["model"] == model]

    def handle_error(self, request, client_address):
        self.left.set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers["authorization"] == "Bearer wrong":
            self._whole(refusal(401, "No."))
        else:
            self._whole(Whole(200, {"data": [{"id": name} for name in self.server.answers]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.asked.append((self.path, self.headers, body))
        answer = self.server.answers[body["model"]]
        answer = answer(body) if callable(answer) else answer
        (self._whole if isinstance(answer, Whole) else self._stream)(answer)

    def _whole(self, answer):
        data = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self._head(
            answer.status, {"content-type": "application/json", "content-length": len(data), **answer.headers}
        )
        self.wfile.write(data)

    def _stream(self, chunks):
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for chunk in chunks:
            if chunk is HANG and select.select([self.connection], [], [], 60)[0]:
                self.server.left.set()
            if chunk in (HANG, CUT):
                self.close_connection = True
                return
            if isinstance(chunk, float):
                time.sleep(chunk)
                continue
            data = chunk if isinstance(chunk, bytes) else f"data: {json.dumps(chunk)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
