"""A client of the chat websocket."""

import json
from collections import defaultdict
from contextlib import ExitStack

from websockets.sync.client import connect

from tests.support.asking import content


class ChatSocket:
    def __init__(self, site, headers=None, **options):
        url = f"{site.gateway.socket_url}/v1/chat/completions"
        self.stack = ExitStack()
        opening = connect(url, additional_headers=headers, proxy=None, max_queue=None, **options)
        self.connection = self.stack.enter_context(opening)
        self.unread = defaultdict(list)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()

    def send(self, frame):
        self.connection.send(json.dumps(frame))

    def receive(self):
        return json.loads(self.connection.recv(timeout=120))

    def create(self, stream_id, request):
        self.send({"type": "create", "stream_id": stream_id, "request": request})

    def read(self, stream_id):
        """A stream's chunks, and the frame that ends it."""
        frames = self.unread[stream_id]
        while not frames or frames[-1]["type"] == "chunk":
            frame = self.receive()
            self.unread[frame["stream_id"]].append(frame)
        del self.unread[stream_id]
        return [frame["chunk"] for frame in frames[:-1]], frames[-1]

    def ask(self, request):
        """The reply's text, or its error's code."""
        self.create("asked", request)
        chunks, last = self.read("asked")
        return last["error"]["code"] if last["type"] == "error" else content(chunks)
