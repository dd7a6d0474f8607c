"""Reads a custom tool's text out of the `{"input": "..."}` in which a model writes it, as it comes."""

import re

import msgspec

_HEAD = re.compile(r'\s*\{\s*"input"\s*:\s*"')
_LONGEST_HEAD = 200
# Whole characters only: an escape, or a pair of surrogates, may be split between two pieces.
_CHARACTERS = re.compile(
    r"""(?: [^"\\\x00-\x1f]+ | \\["\\/bfnrt]
          | \\u (?i: d[89ab][0-9a-f]{2} ) \\u (?i: d[c-f][0-9a-f]{2} )
          | \\u (?i: (?!d[89a-f]) [0-9a-f]{4} )
        )*+""",
    re.VERBOSE,
)
_STRING = f'"{_CHARACTERS.pattern}"'
_ONE_STRING = re.compile(rf"\s* \{{ \s* {_STRING} \s* : \s* ({_STRING}) \s* \}} \s*", re.VERBOSE)


class FreeText:
    def __init__(self) -> None:
        self._unread = ""
        self._in_string = False

    def feed(self, piece: str) -> str:
        self._unread += piece
        if not self._in_string:
            if not (head := _HEAD.match(self._unread, endpos=_LONGEST_HEAD)):
                return ""
            self._in_string, self._unread = True, self._unread[head.end() :]
        characters = _CHARACTERS.match(self._unread)
        assert characters
        self._unread = self._unread[characters.end() :]
        return msgspec.json.decode(f'"{characters[0]}"', type=str)

    def flush(self) -> tuple[str, bool]:
        """What is left, and whether the arguments were one string, under any key. Else it goes as written."""
        if self._in_string:
            return ("", True) if re.fullmatch(r'"\s*\}?\s*', self._unread) else (self._unread, False)
        if only := _ONE_STRING.fullmatch(self._unread):
            return msgspec.json.decode(only[1], type=str), True
        return self._unread, False
