"""A webhook on loopback, for Apprise to post to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"json://127.0.0.1:{self.server_port}/secret-path"
        self.posts = []
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def titles(self, about=""):
        return [post["title"].removeprefix("Russet: ") for post in self.posts if about in post["title"]]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        post, status = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server.status
        if status == 200:
            self.server.posts.append(post)
        self.server.answering.wait()
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
