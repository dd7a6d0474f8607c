"""Where an outside model is, and the key that opens it.

A provider's key is only ever in the gateway's environment and in the header of a request to that provider.
What is stored is the name of its variable. Whoever may register a model chooses both that name and the
address, so a variable that holds one of Russet's own secrets is refused, when it is named and again when it
is read.
"""

import os
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from msgspec import Struct

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
# Russet's settings, and those from which its libraries take credentials.
_OWN_VARIABLE = re.compile(
    r"(RUSSET|DJANGO|CELERY|POSTGRES|REDIS|HF|HUGGINGFACE|HUGGING_FACE)_.*|PG[A-Z]+|DATABASE_URL|SECRET_KEY"
    r"|.*_PROXY",
    re.IGNORECASE,
)
_ROUTE = re.compile(r"/(chat/completions|completions|embeddings|rerank|models)$")
SHORTEST_SECRET = 8


class ServiceError(ValueError):
    """Its message never repeats what was typed, which may be a key."""


class Service(Struct, frozen=True):
    url: str  # Such as https://api.example.com/v1.
    key_env: str = ""
    hops: int = 0  # How many Russets had passed the request on before this one.

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc

    def read_key(self, own_secrets: Collection[str] = ()) -> str:
        """Empty for a service that takes none. `own_secrets` are those that are in no variable."""
        if not self.key_env:
            return ""
        key = os.environ.get(checked_variable(self.key_env), "").strip()
        if not key:
            raise ServiceError(f"{self.key_env} is not set. Set it where each gateway starts, and restart.")
        if not re.fullmatch(r"[!-~]+", key):
            raise ServiceError(f"{self.key_env} holds a space or an odd character. Put only the key in it.")
        own = [*own_secrets, *(text for name, text in os.environ.items() if _OWN_VARIABLE.fullmatch(name))]
        # A password is often kept in a variable of its own as well as inside a URL.
        if any(key == text or f":{key}@" in text or any(x in key for x in _secrets_in(text)) for text in own):
            raise ServiceError(f"{self.key_env} holds one of Russet's own secrets. Name another variable.")
        return key


def _secrets_in(text: str) -> list[str]:
    """The passwords of its URLs, and itself if it is long enough not to be part of a key by chance."""
    passwords = re.findall(rf"://[^:/@]*:([^@]{{{SHORTEST_SECRET},}})@", text)
    return [*passwords, text] if len(text) >= 3 * SHORTEST_SECRET else passwords


def checked_variable(text: str) -> str:
    name = text.strip().removeprefix("$")
    if _OWN_VARIABLE.fullmatch(name):
        raise ServiceError(
            "Russet's own settings and secrets are never sent to another service. Put the provider's key in "
            "a variable of its own, such as PROVIDER_API_KEY."
        )
    if not _VARIABLE.fullmatch(name):
        raise ServiceError(
            "Give the name of an environment variable in capitals, such as PROVIDER_API_KEY, and not the key."
        )
    return name


def checked_url(text: str) -> str:
    """The address before `/chat/completions`, from any of the ways in which people copy it."""
    malformed = ServiceError("Give an http or https address, such as https://api.example.com/v1.")
    try:
        parts = urlsplit(text := text.strip())
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise malformed from None
    if not (is_whole and re.fullmatch(r"[!-~]+", text)):
        raise malformed
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ServiceError(
            "The address is shown and exported, so it may hold no password and no query. Remove that, and "
            "name the key's variable in `key_env`."
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{_ROUTE.sub('', parts.path.rstrip('/')) or '/v1'}"


def without_key(text: str, key: str) -> str:
    """Services quote a key in their errors, whole or in part. This hides each word that holds some of it."""
    if not key:
        return text
    pieces = {key[at : at + SHORTEST_SECRET] for at in range(max(1, len(key) - SHORTEST_SECRET + 1))}
    return re.sub(r"\S+", lambda word: "[key]" if any(x in word[0] for x in pieces) else word[0], text)
