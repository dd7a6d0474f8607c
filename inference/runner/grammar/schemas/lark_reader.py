"""Reads a client's Lark grammar into rules. llguidance has checked its syntax, but shows nobody its parse."""

import json
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from inference.runner.grammar.schemas.reduction import Unenforceable
from inference.runner.grammar.schemas.rewrites import top_level_alternatives

_TOKEN = re.compile(
    r"""(?P<blank> [ \t\r]+ | (?://|\#) [^\n]* )
      | "(?:\\.|[^"\\])*"i? | /(?:\\[\s\S]|[^/\\])+/[imslux]* | %?\w+(?:-\w+)* | \.\. | -> | [\s\S]""",
    re.VERBOSE,
)
_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_FLOAT = rf"(?:[0-9]+[eE][+-]?[0-9]+|{_DECIMAL}(?:[eE][+-]?[0-9]+)?)"
# What `%import common.NAME` gives.
_COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": f"{_FLOAT}|[0-9]+",
    "SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|[0-9]+)",
    "ESCAPED_STRING": r'"(?:[^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": "[a-zA-Z_][a-zA-Z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "SH_COMMENT": r"#[^\n]*",
    "CPP_COMMENT": r"//[^\n]*",
    "C_COMMENT": r"/\*[^*]*\*+(?:[^/*][^*]*\*+)*/",
    "SQL_COMMENT": r"--[^\n]*",
}
IGNORED = "%IGNORE"  # The name under which `%ignore` is kept. No grammar can spell it.


class Item(NamedTuple):
    """One of `regex`, `name` and `group`, and how often it comes."""

    regex: str = ""
    name: str = ""
    group: "tuple[Sequence, ...]" = ()
    times: str = ""


Sequence = tuple[Item, ...]
Rules = dict[str, tuple[Sequence, ...]]  # Terminals too. Each has its alternatives.


def read_lark(definition: str) -> Rules:
    rules: Rules = {}
    for tokens in _statements(definition):
        first = tokens.popleft()
        if first == "%import":
            names = [token for token in tokens if token.isidentifier()][1:]
            aliases = {names[1]: names[0]} if "->" in tokens else {name: name for name in names}
            if unknown := set(aliases.values()) - _COMMON.keys():
                raise Unenforceable(f"common.{min(unknown)} is not supported")
            rules |= {alias: ((Item(f"(?:{_COMMON[name]})"),),) for alias, name in aliases.items()}
        elif first == "%ignore":
            rules[IGNORED] = rules.get(IGNORED, ()) + _alternatives(tokens)
        else:
            name = tokens.popleft() if first in "?!" else first
            if name.startswith("%") or tokens[0] != ":":
                raise _unsupported(name if name.startswith("%") else tokens[0])
            tokens.popleft()
            rules[name] = _alternatives(tokens)
    return rules


def _statements(definition: str) -> Iterator[deque[str]]:
    """A line that begins with `|` carries on the one before."""
    statement, is_ended = deque[str](), False
    for token in (found[0] for found in _TOKEN.finditer(definition) if not found["blank"]):
        if token == "\n":
            is_ended = True
            continue
        if is_ended and statement and token != "|":
            yield statement
            statement = deque()
        statement.append(token)
        is_ended = False
    yield statement


def _alternatives(tokens: deque[str]) -> tuple[Sequence, ...]:
    """Reads up to the end of the statement, or through the bracket that closes the group."""
    alternatives: list[list[Item]] = [[]]
    while tokens and (token := tokens.popleft()) not in ")]":
        if token == "|":
            alternatives.append([])
        elif token == "->":  # An alias, which only names the parse.
            tokens.popleft()
        else:
            item = _atom(token, tokens)
            if times := _times(tokens):
                item = Item(group=((item,),), times=times) if item.times else item._replace(times=times)
            alternatives[-1].append(item)
    return tuple(map(tuple, alternatives))


def _atom(token: str, tokens: deque[str]) -> Item:
    if token in "([":
        return Item(group=_alternatives(tokens), times="?" if token == "[" else "")
    if token.startswith('"') and tokens and tokens[0] == "..":
        tokens.popleft()
        return Item(f"[{_literal(token)}-{_literal(tokens.popleft())}]")
    if token.startswith('"'):
        return Item(f"(?{'i' * token.endswith('i')}:{_literal(token.removesuffix('i'))})")
    if token.startswith("/"):
        body, _, flags = token[1:].rpartition("/")
        return Item(unanchored(body, flags.replace("l", "")))
    if not (token[0].isalpha() or token[0] == "_"):
        raise _unsupported(token)
    return Item(name=token)


def _times(tokens: deque[str]) -> str:
    if not tokens or tokens[0] not in "?*+~{":
        return ""
    token = tokens.popleft()
    if token == "{":
        return "{" + re.sub("^,", "0,", "".join(iter(tokens.popleft, "}"))) + "}"
    if token != "~":
        return token
    counts = [tokens.popleft()]
    if tokens and tokens[0] == "..":
        tokens.popleft()
        counts.append(tokens.popleft())
    if not all(map(str.isdecimal, counts)):
        raise _unsupported("~")
    return "{" + ",".join(counts) + "}"


def _literal(token: str) -> str:
    text = json.loads(re.sub(r"(\\\\)|\\x", lambda found: found[1] or "\\u00", token), strict=False)
    return "".join(f"\\x{ord(x):02x}" if x.isascii() and not x.isalnum() else x for x in text)


def unanchored(regex: str, flags: str = "") -> str:
    """A terminal matches the whole of its text, so anchors at its ends say nothing."""
    alternatives = (
        parts[parts[:1] in (["^"], ["\\A"]) : len(parts) - (parts[-1:] in (["$"], ["\\z"]))]
        for parts in top_level_alternatives(regex)
    )
    return f"(?{flags}:{'|'.join(map(''.join, alternatives))})"


def _unsupported(token: str) -> Unenforceable:
    return Unenforceable(f"its {token[:40]!r} is an extension of Lark that is not supported")
