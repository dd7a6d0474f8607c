"""The ways in which models spell numbers and constants, and the JSON for each."""

import re

from toolcalls.schema import types_of

WORD = re.compile(r"[\w.+-]+")
JSON_SCALAR = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
RESPELT = "another spelling of a number or a constant"

_PYTHON_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?[0-9])([0-9_]*)(?:\.([0-9_]*))?([eE][+-]?[0-9]+)?")


def respelt(word: str, types: frozenset[str]) -> str:
    """The JSON for a word such as `TRUE` or `08`, if the value may be that and may not be a string."""
    scalar = {"none": "null"}.get(word.lower(), word.lower())
    if scalar not in PYTHON_CONSTANTS.values():
        scalar = "" if "_" in word else python_number(word)
    return scalar if scalar and "string" not in types and scalar_types(scalar) & types else ""


def scalar_types(scalar: str) -> set[str]:
    if scalar.isalpha():
        return {"null" if scalar == "null" else "boolean"}
    return {"integer", "number"} if scalar.lstrip("-").isdigit() else types_of(float(scalar))


def python_number(word: str) -> str:
    """The JSON for a number such as `1_000`, `+2`, `05` or `.5`, or "" for any other word."""
    if not (number := _PYTHON_NUMBER.fullmatch(word)):
        return ""
    sign, whole, fraction, exponent = (part.replace("_", "") for part in number.groups(""))
    text = f"{sign}{whole.lstrip('0') or 0}{f'.{fraction or 0}' if '.' in word else ''}{exponent}"
    return text if JSON_SCALAR.fullmatch(text) else ""
