"""What Russet asks of a Mac. Standard library only, so that `make` can run it before it installs."""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator

OLDEST_MACOS = 14  # MLX has no build for an earlier one.


def why_unsupported() -> str | None:
    """One line on why this Mac cannot run models, with a hint. None if it can, or if it is no Mac."""
    if platform.system() != "Darwin":
        return None
    if platform.machine() != "arm64":
        if "ARM64" in platform.version():  # Rosetta disguises the processor, but not the kernel's build.
            return (
                "This Python runs under Rosetta, where MLX does not. Install Russet with an arm64 Python, "
                "from a terminal in which `arch` prints arm64."
            )
        return "This Mac has an Intel processor, and MLX needs Apple Silicon. Run models on an M1 or later."
    release = platform.mac_ver()[0]
    if release and int(release.partition(".")[0]) < OLDEST_MACOS:
        return f"This Mac has macOS {release}, and MLX needs {OLDEST_MACOS} or later. Update macOS."
    return None


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    """On a Mac, holds off sleep. `caffeinate` watches this process, so it ends even after kill -9."""
    program = shutil.which("caffeinate")
    if program is None:
        yield
        return
    # In a session of its own, so that Ctrl-C leaves the Mac awake while replies drain.
    with subprocess.Popen([program, "-i", "-s", "-w", str(os.getpid())], start_new_session=True) as process:
        try:
            yield
        finally:
            process.terminate()


if __name__ == "__main__":
    sys.exit(why_unsupported())
