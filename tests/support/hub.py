"""A stand-in for the Hugging Face Hub on loopback, which serves one repository and can refuse or cut."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants

REPO = "team/model"
COMMIT = "c" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {COMMIT: files}
        self.branches = {"main": COMMIT}
        self.refusal = None  # A status, the hub's error code, and a part of each "METHOD path" to get them.
        self.refusals_left = float("inf")
        self.refusal_headers = {}
        self.weights_quota = float("inf")  # Bytes of weights that it sends before it cuts every transfer.
        self.weights_sent = 0
        self.stalls = False  # At the quota, hold the connection open.
        self.takes_ranges = True
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def stand_in(self, monkeypatch, cache):
        """For the processes that start from now on, and for this one, which has read its environment."""
        for name, value in {"HF_ENDPOINT": self.url, "HF_HUB_CACHE": cache, "HF_TOKEN": "hf_test"}.items():
            monkeypatch.setenv(name, str(value))
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, self.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    @property
    def files(self):
        return self.commits[self.branches["main"]]

    @files.setter
    def files(self, files):
        self.commits[self.branches["main"]] = files

    def push(self, files):
        commit = self.branches["main"] = hashlib.sha1(bytes([len(self.commits)])).hexdigest()
        self.commits[commit] = files
        return commit

    def commit_of(self, revision):
        commits = (each for each in self.commits if each.startswith(revision))
        return self.branches.get(revision) or next(commits, None)

    def etag(self, name, commit=None):
        return hashlib.sha256(self.commits.get(commit, self.files)[name]).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        named = re.search(r"/(?:resolve|revision|tree)/([^/]+)", path)
        commit = hub.commit_of(named[1] if named else "main")
        if hub.refusal and hub.refusal[2] in f"{self.command} {path}" and hub.refusals_left > 0:
            hub.refusals_left -= 1
            self._head(hub.refusal[0], 0, {"X-Error-Code": hub.refusal[1]} | hub.refusal_headers)
        elif f"/{REPO}/" not in f"{path}/":
            self._head(404, 0, {"X-Error-Code": "RepoNotFound"})
        elif not commit:
            self._head(404, 0, {"X-Error-Code": "RevisionNotFound"})
        elif "/resolve/" in path:
            self._file(commit, path.rpartition("/")[2])
        else:
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": "0" * 40}
                for name, data in hub.commits[commit].items()
            ]
            body = json.dumps(tree if "/tree/" in path else {"id": REPO, "sha": commit}).encode()
            self._head(200, len(body), {})
            self.wfile.write(body)

    do_HEAD = do_GET

    def _file(self, commit, name):
        hub = self.server
        whole = hub.commits[commit][name]
        first, last = (self.headers.get("Range", "bytes=0-") if hub.takes_ranges else "bytes=0-")[6:].split(
            "-"
        )
        start, end = int(first), int(last) + 1 if last else len(whole)
        data = whole[start:end]
        headers = {"ETag": f'"{hub.etag(name, commit)}"', "X-Repo-Commit": commit}
        self._head(206 if start or last else 200, len(data), headers)
        if self.command == "HEAD":
            return
        if name.endswith(".safetensors"):
            data = data[: min(len(data), hub.weights_quota - hub.weights_sent)]
            hub.weights_sent += len(data)
        self.wfile.write(data)
        if hub.stalls and start + len(data) < end:
            hub.closing.wait()

    def _head(self, status, length, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
