"""A custom tool takes free text, and models know only functions. So the model is shown a function of one
string, and the text is read back out of the `{"input": "..."}` that it writes."""

import re
from typing import Any

import msgspec

from hosting.core.errors import invalid
from hosting.dialects import fields
from inference.jobs import TextGrammar, Tool

_PARAMETERS = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": ["input"],
    "additionalProperties": False,
}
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


def custom_tool(name: str, description: str, format: dict[str, Any] | None, at: str) -> Tool:
    grammar = _grammar(format, at) if format else None
    hint = f"`input` must follow this {grammar.syntax} grammar:\n{grammar.definition}" if grammar else ""
    return Tool(name, "\n\n".join(filter(None, (description, hint))), _PARAMETERS, grammar=grammar)


def _grammar(format: dict[str, Any], at: str) -> TextGrammar | None:
    nested = fields.bounded_schema(format, at).get("grammar")  # Chat nests what Responses has beside `type`.
    match format.get("type"), nested or format:
        case "text", _:
            return None
        case "grammar", {"syntax": "lark" | "regex" as syntax, "definition": str(definition)}:
            return TextGrammar(syntax, definition)
    hint = "the type `text`, or the type `grammar` with a `definition` and the `syntax` `lark` or `regex`"
    raise invalid(at, f"`{at}` must have {hint}.")


class FreeText:
    """Reads the text as it comes."""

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
