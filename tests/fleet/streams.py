"""A client that reads a streamed reply on a thread, while the test breaks things."""

import json
import threading
import time

import httpx

from tests.support.deployment import LOOPBACK

PATIENCE_SECONDS = 90


class Stream(threading.Thread):
    """Of Chat Completions. `apis.py` has the other APIs', which take the same body."""

    api, path = "chat", "chat/completions"
    cues = None  # The scripts that it can ask for, if not all.

    def __init__(self, gateway, key, body):
        super().__init__(daemon=True)
        self.url = f"{gateway.url}/v1/{self.path}"
        self.headers = {"authorization": f"Bearer {key}"}
        self.body = body
        self.status = self.error = self.usage = None
        self.ids, self.call_ids, self.finish_reasons, self.pieces = set(), [], [], []
        self.is_done = False
        self.longest_pause = 0
        self._under_way = threading.Event()
        self.start()

    @property
    def id(self):
        [only] = self.ids
        return only

    @property
    def text(self):
        """The content, or a call's arguments."""
        return "".join(self.pieces)

    def begun(self):
        assert self._under_way.wait(PATIENCE_SECONDS), "the reply does not begin"
        assert self.error is None, self.error
        return self

    def ended(self):
        self.join(PATIENCE_SECONDS)
        assert not self.is_alive(), "the reply hangs"
        return self

    def whole(self):
        assert self.ended().error is None, self.error
        assert (self.is_done, len(self.finish_reasons)) == (True, 1)
        return self

    def translate(self, chat):
        return chat | {"stream": True, "stream_options": {"include_usage": True}}

    def run(self):
        try:
            body = self.translate(self.body)
            options = {"timeout": PATIENCE_SECONDS} | LOOPBACK
            with httpx.stream("POST", self.url, json=body, headers=self.headers, **options) as response:
                self.status = response.status_code
                if response.is_success:
                    self._read(response)
                else:
                    self.error = json.loads(response.read())["error"]
        except httpx.TransportError as error:
            self.error = {"code": type(error).__name__}
        self._under_way.set()

    def _read(self, response):
        latest = time.monotonic()
        for line in response.iter_lines():
            if line == "data: [DONE]":
                self.is_done = True
            elif line.startswith("data: "):
                self._add(json.loads(line.removeprefix("data: ")))
                self.longest_pause = max(self.longest_pause, time.monotonic() - latest)
                latest = time.monotonic()
                if len(self.pieces) > 2:
                    self._under_way.set()

    def _add(self, chunk):
        if "error" in chunk:
            self.error = chunk["error"]
            return
        self.ids.add(chunk["id"])
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk["choices"]:
            self._add_choice(choice)
            if choice.get("finish_reason"):
                self.finish_reasons.append(choice["finish_reason"])

    def _add_choice(self, choice):
        if content := choice["delta"].get("content"):
            self.pieces.append(content)
        for call in choice["delta"].get("tool_calls") or ():
            self.call_ids += [call["id"]] if call.get("id") else []
            self.pieces.append(call["function"].get("arguments", ""))
