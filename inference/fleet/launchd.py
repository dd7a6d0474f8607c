"""Installs the worker as a launchd service, which starts at boot under the account that installed it."""

import getpass
import os
import plistlib
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inference.environment import SettingError
from inference.fleet.tokens import Token, token_path
from inference.host.process import SAVE_SECONDS

LABEL = "russet.worker"
SERVICE = f"system/{LABEL}"
PLIST = f"/Library/LaunchDaemons/{LABEL}.plist"
SPARE_SECONDS = 15
# What the service keeps of the installing shell. A gateway's secrets stay out, should this Mac be one too.
KEPT = re.compile(
    r"RUSSET_(?!JOIN_TOKEN|SECRET_KEY|DATABASE_URL|OIDC_|ALERT_|METRICS_).*"
    r"|(HF|MLX|MTL|METAL|AGX|SSL)_.*|(HTTPS?|ALL|NO)_PROXY",
    re.IGNORECASE,
)


def log_path() -> Path:
    return Path.home() / "Library/Logs/russet-worker.log"


def service(token: Token) -> dict[str, object]:
    """The token is not in it, since launchd shows a service's arguments and environment to every account."""
    kept = {name: value for name, value in os.environ.items() if KEPT.fullmatch(name)}
    return {
        "Label": LABEL,
        "UserName": getpass.getuser(),
        "ProgramArguments": [str(Path(sys.executable).with_name("russet")), "worker"],
        "EnvironmentVariables": kept | {"HOME": str(Path.home()), "RUSSET_HOME": str(token_path().parent)},
        "KeepAlive": True,  # This also retries, every 10 s, a worker that started before the network did.
        "ExitTimeOut": _exit_seconds(token),
        "ProcessType": "Interactive",  # Otherwise macOS throttles its CPU and disk.
        "StandardErrorPath": str(log_path()),
    }


def install(token: Token) -> None:
    """Replaces an earlier installation, whose worker first finishes or hands over its replies."""
    _check_machine()
    _as_root("true")  # A wrong password must leave everything as it was.
    _stop(_exit_seconds(token))
    path = token_path()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.chmod(0o600)
    path.write_text(token.encode())
    log_path().parent.mkdir(parents=True, exist_ok=True)
    log_path().touch()  # Or launchd would make it root's.
    with tempfile.NamedTemporaryFile(suffix=".plist") as draft:
        plistlib.dump(service(token), draft)
        draft.flush()
        _as_root("install", "-m", "600", "-o", "root", "-g", "wheel", draft.name, PLIST)
    _as_root("launchctl", "bootstrap", "system", PLIST)


def uninstall() -> None:
    _check_machine()
    _as_root("rm", "-f", PLIST)
    _stop(0)
    token_path().unlink(missing_ok=True)


def _exit_seconds(token: Token) -> int:
    return round(token.settings().drain_seconds + SAVE_SECONDS + SPARE_SECONDS)


def _check_machine() -> None:
    if not shutil.which("launchctl"):
        raise SettingError(
            "This machine has no launchd. Have its own service manager run `russet worker`, "
            "with the token in RUSSET_JOIN_TOKEN."
        )
    if os.environ.get("SUDO_USER") and os.geteuid() == 0:
        raise SettingError("Run this without sudo, as the account that is to run the worker. It asks itself.")


def _stop(patience: float) -> None:
    """`bootout` may return while the worker still drains, and until then `bootstrap` would fail."""
    if _is_loaded():
        subprocess.run(["sudo", "launchctl", "bootout", SERVICE], capture_output=True)
    deadline = time.monotonic() + patience
    while _is_loaded() and time.monotonic() < deadline:
        time.sleep(0.5)


def _is_loaded() -> bool:
    return subprocess.run(["launchctl", "print", SERVICE], capture_output=True).returncode == 0


def _as_root(*command: str) -> None:
    if subprocess.run(["sudo", *command]).returncode:
        raise SettingError(f"`sudo {' '.join(command)}` failed. Use an account that may administer this Mac.")
