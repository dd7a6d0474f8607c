"""Follows the Markdown code fences in the content.

Text is only collected as it comes, and read when a call may start, so ordinary content costs next to nothing.
"""

import re

_OPENER = re.compile(r"[ \t>]*(?:(?:[-*+]|[0-9]+[.)]) +)?(`{3,}(?![^\n]*`)|~{3,})")
_AFTER_COLON = re.compile(r"[^`]*: *(`{3,})\w*\s*$")  # Markdown has no such opener, but models write it.
# Markdown allows nothing after a closer, but models write on. A word that names a language opens a sample.
_AFTER_CLOSER = r"(?! [a-z]\w*[ \t\r]*$)(?:$|[\s.,;:!?)*]|[^\x00-\x7f]|[A-Z](?![\w+#-]*[ \t\r]*$))"
LINE_HEAD = 200  # How much of a line is kept to tell whether it is a fence.


def closing_line(fence: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t>]*{fence}+(?={_AFTER_CLOSER})", re.MULTILINE)


class Fences:
    def __init__(self) -> None:
        self._unread: list[str] = []
        self._line = ""
        self._fence = ""
        self._has_text = False  # Outside fences' own lines.
        self._follows_text = False

    def add(self, text: str) -> None:
        self._unread.append(text)

    def end_line(self) -> None:
        self._unread.append("\n")

    def quoting(self) -> str:
        """The fence that is open here, if other content came before it."""
        *lines, last = (self._line + "".join(self._unread)).split("\n")
        self._unread, self._line = [], last[:LINE_HEAD]
        for line in lines:
            self._read(line[:LINE_HEAD])
        if self._fence:
            is_closed = closing_line(self._fence).match(self._line)
            return self._fence if self._follows_text and not is_closed else ""
        opener = _OPENER.match(self._line)
        return opener[1] if opener and self._has_text else ""

    def _read(self, line: str) -> None:
        if self._fence and (closer := closing_line(self._fence).match(line)):
            self._fence, line = "", line[closer.end() :]
        if not self._fence and (opener := _OPENER.match(line)):
            self._fence, self._follows_text = opener[1], self._has_text
        elif not self._fence and (opener := _AFTER_COLON.match(line)):
            self._fence, self._follows_text, self._has_text = opener[1], True, True
        elif line.strip():
            self._has_text = True
