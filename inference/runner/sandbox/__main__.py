"""The process that forks the sandbox's children, and what each of them does. All end with the runner."""

import gc
import importlib
import os
import signal
import socket
import sys
import time
from multiprocessing.connection import Connection

PRELOADED = ("inference.runner.sandbox.jinja", "inference.runner.sandbox.renders", "inference.runner.grammar")
ORPHAN_SECONDS = 15  # Of processor time. It ends a call whose runner has died, and so cannot stop it.


def serve(runner: Connection) -> None:
    runner.send(os.getpid())
    while True:
        answer(runner)


def answer(runner: Connection) -> None:
    function, arguments = runner.recv()
    signal.setitimer(signal.ITIMER_PROF, ORPHAN_SECONDS)
    try:
        result, error = function(*arguments), None
    except Exception as raised:
        result, error = None, raised
    runner.send((result, error, time.process_time()))


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    orders = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(orders, 1, 1)[1]:
        with Connection(descriptors[0]) as runner:
            if os.fork() == 0:
                try:
                    orders.close()
                    serve(runner)
                finally:
                    os._exit(0)
    os._exit(0)


if __name__ == "__main__":
    main()
