"""Reads what an admin pastes into a search box: an error as a client printed it, a key, or a few words.

A whole key must never be in an address, which proxies log and browsers remember. static/dashboard/search.js
cuts it to its prefix in the box, and `middleware.mask_searched_keys` does so for an address that has one.
"""

import re
from itertools import accumulate

from hosting.accounts.callers import TOKEN_PREFIX
from hosting.accounts.models import DISPLAY_LENGTH, KEY_PREFIX
from hosting.accounts.models.keys import mask_keys
from hosting.records.models import storable

LONGEST_TEXT = 4000
# A record keeps only the start of a long message, so the end of one that is pasted would match nothing.
SEARCHED_LENGTH = 300
MOST_WORDS = 6
MOST_IDS = 50
MOST_QUOTINGS = 3

_KEY = re.compile(rf"{KEY_PREFIX}([0-9a-f]*)", re.IGNORECASE)
_OTHER_SECRET = re.compile(rf"\b({TOKEN_PREFIX}|sk-)[\w:.-]{{20,}}")
_ID = re.compile(r"[a-z]+[-_][0-9a-f]{24}(?![0-9a-f])")
_MESSAGE = re.compile(r"""message['"]?\s*[:=]\s*(['"`])((?:\\.|(?!\1)[^\\])+)""")
# As the SDKs and their wrappers begin, where they print a message with no quotes around it.
_HEADING = re.compile(r"^.*(?:Error|Exception|Error code): (?:[45]\d\d(?::| -)? )?(?!Error code)(?=[A-Z`p])")
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\(.)")
_QUOTES = "\"'`“”‘’"


def mask_secrets(text: str) -> str:
    lowered = re.sub(rf"{KEY_PREFIX}[0-9a-f]{{9,}}", lambda key: key[0].lower(), text, flags=re.IGNORECASE)
    return _OTHER_SECRET.sub(r"\1…", mask_keys(lowered))


class Pasted:
    def __init__(self, text: str) -> None:
        text = " ".join(storable(text[:LONGEST_TEXT]).replace("\N{BYTE ORDER MARK}", "").split())
        # A message may hold backslashes of its own, and nobody knows how often it has been quoted.
        readings = [*accumulate(range(MOST_QUOTINGS), lambda text, _: _unescaped(text), initial=text)]
        self.readings = mask_secrets(" ".join(dict.fromkeys(readings)))
        self.text = mask_secrets(readings[-1])
        quoted = _MESSAGE.search(text)
        said = _unescaped(_unescaped(quoted[2])) if quoted else _HEADING.sub("", self.text)
        # An error's message, or else all of the text. It may have been cut short.
        self.phrase = mask_secrets(said).strip(_QUOTES).rstrip("….")[:SEARCHED_LENGTH] or self.text
        self.is_error = bool(quoted) or said != self.text
        # An id within a message is that of something else, such as a previous response.
        self.ids = _ID.findall(_MESSAGE.sub("", text).lower())[:MOST_IDS]
        key = _KEY.search(self.text)
        self.key_prefix = f"{KEY_PREFIX}{key[1].lower()}"[:DISPLAY_LENGTH] if key else ""
        status = re.search(r"(?:^|HTTP\S* |(?i:code|status|error)\W{1,3})([45]\d\d)\b", self.text)
        self.status = int(status[1]) if status else None

    @property
    def words(self) -> list[str]:
        """None if there are too many for a search by each."""
        words = [word.strip(f"{_QUOTES}(),:;.…") for word in self.phrase.split()]
        return list(filter(None, words)) if len(words) <= MOST_WORDS and not self.is_error else []


def _unescaped(text: str) -> str:
    """Undoes one round of JSON's or Python's escapes."""

    def plain(escape: re.Match[str]) -> str:
        if escape[1] is None:
            units = bytes.fromhex(re.sub(r"[\\u]", "", escape[0]))
            return storable(units.decode("utf-16-be", errors="replace"))
        return " " if escape[1] in "nrt" else escape[1] if escape[1] in "\"'/\\" else escape[0]

    return _ESCAPE.sub(plain, text)
