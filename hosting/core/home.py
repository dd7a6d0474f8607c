"""The data folder, private to its owner, and the secret key in it."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from inference.environment import SettingError


def prepare_home(setting: str) -> Path:
    home = Path(setting).expanduser().absolute()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that was made for us is closed too; one that has other uses is left as it is.
        if not any(home.iterdir()) and home.stat().st_uid == os.getuid():
            home.chmod(0o700)
    except OSError as error:
        raise SettingError(
            f"Cannot use {home} as the data folder ({error.strerror}). Set RUSSET_HOME to one that you own."
        ) from None
    return home


def private_file(path: Path) -> Path:
    if not path.exists():
        path.touch(mode=0o600)
    return path


def stored_secret_key(home: Path) -> str:
    path = home / "secret_key"
    if not path.exists():
        # Linking is atomic, so commands that start together agree on one key.
        with tempfile.NamedTemporaryFile("w", dir=home) as draft, contextlib.suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.link(draft.name, path)
    return path.read_text().strip()
