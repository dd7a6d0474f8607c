"""The network between a worker and Redis: a loopback relay that can fall silent without closing anything."""

import contextlib
import re
import socket
import socketserver
import threading

TASK = re.compile(rb'\{"body": .*\}')


class Cable(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, redis):
        super().__init__(("127.0.0.1", 0), None)
        self.redis = redis
        self.url = f"redis://127.0.0.1:{self.server_address[1]}/0"
        self.plugged = threading.Event()
        self.plugged.set()
        self.latest_task = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.plugged.set()  # Or its threads would wait for ever.
        self.shutdown()
        self.server_close()

    def finish_request(self, worker, _):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.redis.port)) as redis:
            threading.Thread(target=self._carry, args=(redis, worker), daemon=True).start()
            self._carry(worker, redis)

    def _carry(self, source, target):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                self.plugged.wait()
                if task := TASK.search(data):
                    self.latest_task = task[0]
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
