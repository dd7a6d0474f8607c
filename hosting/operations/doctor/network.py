"""Checks that a Mac lets a burst of clients wait to be accepted. It caps any backlog at 128 by default."""

import platform
import subprocess
from collections.abc import Iterator

from hosting.operations.doctor.findings import Finding

ENOUGH_BACKLOG = 1024


def check_backlog() -> Iterator[Finding]:
    if platform.system() != "Darwin":
        return
    backlog = subprocess.getoutput("PATH=$PATH:/usr/sbin sysctl -n kern.ipc.somaxconn")
    if backlog.isdecimal() and int(backlog) < ENOUGH_BACKLOG:
        text = (
            f"macOS lets {backlog} new connections wait, and may reset those of a larger burst. "
            "Run `sudo sysctl kern.ipc.somaxconn=2048`, and start Russet again."
        )
        yield Finding("warn", "connections", text)
