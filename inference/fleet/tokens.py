"""An invitation, and its token, which is all that a worker needs to join.

The key in it is derived from the gateways' secret key, the worker's name and the invitation's salt. The
database holds only the last two, so neither it nor a backup lets anybody act as a worker or a gateway.
"""

import base64
import re
import zlib
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct

from inference.environment import SettingError, read_settings
from inference.fleet.seals import derive
from inference.settings import FleetSettings, HostSettings, WorkerSettings

PREFIX = "rwt_"
CHECKSUM_BYTES = 4
HOW_TO_JOIN = "Run `russet workers invite NAME` on a gateway, then `russet worker --join TOKEN` on the Mac."
_ADDED_BY_PASTING = re.compile(r"""[\s"'`\ufeff]""")


def worker_key(secret_key: str, name: str, salt: str) -> bytes:
    return derive(secret_key.encode(), "russet worker", name, salt)


class Invitation(NamedTuple):
    salt: str  # Empty for a worker that is known, but has not been invited.
    models: tuple[str, ...] = ()  # Empty: every model.
    refusal: str = ""  # Why it no longer stands.

    def allows(self, model: str) -> bool:
        return not self.models or model in self.models


class Token(Struct, frozen=True, array_like=True):
    name: str
    salt: str
    key: bytes
    redis_url: str
    silence_seconds: float

    def __repr__(self) -> str:
        return f"<the token of {self.name}>"

    def encode(self) -> str:
        """Letters and digits alone follow the prefix, so that a double click selects all of it."""
        return _as_text(msgspec.msgpack.encode(self))

    @classmethod
    def decode(cls, text: str) -> Self:
        """Raises SettingError, which never quotes the text."""
        text = _ADDED_BY_PASTING.sub("", text).lower()
        if not text.startswith(PREFIX):
            raise SettingError(f"That is not a worker's token, which starts with {PREFIX}. {HOW_TO_JOIN}")
        digits = text.removeprefix(PREFIX)
        try:
            packed = base64.b32decode(digits + "=" * (-len(digits) % 8), casefold=True)[:-CHECKSUM_BYTES]
            if _as_text(packed) == text:
                return msgspec.msgpack.decode(packed, type=cls)
        except (ValueError, msgspec.DecodeError):
            pass
        raise SettingError("The token is not valid: it was cut short or altered. Copy all of it again.")

    def settings(self) -> FleetSettings:
        """This machine's own variables go first, so that Redis can move without new invitations."""
        return read_settings(FleetSettings, redis_url=self.redis_url, silence_seconds=self.silence_seconds)


def token_path() -> Path:
    """Where `russet worker --install` keeps the token."""
    return Path(read_settings(HostSettings).home).expanduser() / "join_token"


def find_token(given: str | None = None) -> Token | None:
    """The one that was given, or else the one in the environment, or else the installed one."""
    if given is not None:
        return Token.decode(given)
    if text := read_settings(WorkerSettings).join_token:
        return Token.decode(text)
    try:
        return Token.decode(token_path().read_text(errors="replace"))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SettingError(f"Cannot read the token in {token_path()} ({error.strerror}).") from None


def _as_text(packed: bytes) -> str:
    checksum = zlib.crc32(packed).to_bytes(CHECKSUM_BYTES)
    return PREFIX + base64.b32encode(packed + checksum).decode().rstrip("=").lower()
