"""The gateway's port, which a restart must leave closed for as short a time as can be.

`russet serve` opens it before it loads Django, which takes longer than an SDK goes on retrying. Clients that
connect meanwhile wait in the kernel's queue. So this module imports nothing that is slow.
"""

import argparse
import ctypes
import errno
import socket
import sys
import time
from contextlib import suppress
from functools import cache

from inference.environment import SettingError

# A gateway that was told to stop a moment ago may not have closed the port yet.
PATIENCE_SECONDS = 3
SYSTEMD_DESCRIPTOR = 3
LAUNCHD_NAME = b"Listeners"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", default="127.0.0.1", help="0.0.0.0 serves the network (default: %(default)s)"
    )
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")


def listen_early(arguments: list[str]) -> None:
    """Leaves it to the command to explain arguments that are wrong."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add_arguments(parser)
    parser.add_argument("--model")
    with suppress(argparse.ArgumentError):
        address, others = parser.parse_known_args(arguments)
        if not others:
            listen(address.host, address.port)


@cache
def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return socket.create_server((host, port), family=family, backlog=2048)
        except (OSError, OverflowError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE or time.monotonic() > deadline:
                raise SettingError(
                    f"Cannot listen on {host}:{port} ({error}). Change --host or --port."
                ) from None
        time.sleep(0.01)


def inherit() -> socket.socket:
    """The port that systemd or launchd has opened, and keeps open while the gateway restarts."""
    with suppress(OSError):
        listener = socket.socket(fileno=_from_launchd() if sys.platform == "darwin" else SYSTEMD_DESCRIPTOR)
        if listener.family in (socket.AF_INET, socket.AF_INET6) and listener.type == socket.SOCK_STREAM:
            listener.set_inheritable(False)
            return listener
        listener.detach()
    raise SettingError(
        "--inherit-socket was given no TCP port. Start Russet through a systemd socket unit, or a launchd "
        f"job whose Sockets has {LAUNCHD_NAME.decode()}."
    )


def _from_launchd() -> int:
    descriptors, count = ctypes.POINTER(ctypes.c_int)(), ctypes.c_size_t()
    activate = ctypes.CDLL(None).launch_activate_socket
    if error := activate(LAUNCHD_NAME, ctypes.pointer(descriptors), ctypes.pointer(count)):
        raise OSError(error, "launchd has no such socket")
    return int(descriptors[0])


def is_listened_on(address: str, port: int) -> bool:
    try:
        socket.create_connection((reachable(address), port), timeout=0.1).close()
    except OSError:
        return False
    return True


def url_of(address: str, port: int) -> str:
    host = reachable(address)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def reachable(address: str) -> str:
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
