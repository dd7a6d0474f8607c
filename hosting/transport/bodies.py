"""From bytes to a typed request, with errors that name the field.

There are two stages. `parse_body` bounds the size and depth of any JSON and mends its text, so that later
code may walk, encode and store it without care. `validate` then converts it to one route's shape.
"""

import gc
import json
import math
import re
from typing import Any, NoReturn, TypeVar

import msgspec

from hosting.core.errors import ApiError, invalid
from hosting.gateway.dialect import Json
from hosting.transport.bounds import MAX_DEPTH, MAX_VALUES

ShapeT = TypeVar("ShapeT")

_SURROGATE = re.compile("[\ud800-\udfff]")
_MISSING = re.compile(r"Object missing required field `(.+)`")
_TOO_DEEP = f"The body nests more than {MAX_DEPTH} levels deep. Flatten it; a schema can use `$ref`."


def parse_body(data: bytes | str) -> Json:
    """A JSON object of bounded size, whose text is all encodable and whose numbers are all finite."""
    if has_too_many_values(data):
        raise invalid(None, f"The body holds more than {MAX_VALUES} JSON values. Send a smaller request.")
    try:
        body = _decode(data)
    except RecursionError:
        raise invalid(None, _TOO_DEEP) from None
    except ValueError as error:
        raise invalid(None, f"The body is not valid JSON ({error}). Send one object, in UTF-8.") from None
    if not isinstance(body, dict):
        raise invalid(None, 'The body must be a JSON object, such as {"model": ...}.')
    _check_depth(body)
    return body


def has_too_many_values(data: bytes | str) -> bool:
    """Counted before parsing, which would hold up other threads. Commas within text are in the slack."""
    return len(data) > MAX_VALUES and _punctuation(data) > MAX_VALUES


def validate(body: Json, shape: type[ShapeT], *, strict: bool = True, at: str = "") -> ShapeT:
    """The body, or its part `at` a place, as a shape. Unless `strict`, text may be a number or a boolean."""
    # Clients whose numbers are all floats send `"max_tokens": 100.0`.
    body = {name: int(value) if _is_whole(value) else value for name, value in body.items()}
    try:
        return msgspec.convert(body, shape, strict=strict)
    except msgspec.ValidationError as error:
        raise _refusal(error, at) from None


def _refusal(error: msgspec.ValidationError, at: str) -> ApiError:
    """msgspec names the field only in its error's text, whose wording `tests/test_libraries.py` pins."""
    reason, _, place = str(error).partition(" - at `")
    param = at + place.rpartition("$")[2].removesuffix("`").removesuffix("[...]")
    if missing := _MISSING.fullmatch(reason):
        return _missing(f"{param}.{missing[1]}".lstrip("."))
    param = param.lstrip(".")
    return invalid(param or None, f"`{param}` is not valid. {reason[:300]}.")


def required(value: ShapeT | None, param: str) -> ShapeT:
    """For a field that only some types of block or item need, which a shape cannot say."""
    if value is None:
        raise _missing(param)
    return value


def _is_whole(value: object) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) <= 2**53


def _missing(param: str) -> ApiError:
    return invalid(param, f"`{param}` is required. Add it to the request.")


def _punctuation(data: bytes | str) -> int:
    marks: Any = ",[{" if isinstance(data, str) else b",[{"
    return sum(data.count(mark) for mark in marks)


def _not_a_number(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a finite number")


def _finite(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _not_a_number(text)


def _decode(data: bytes | str) -> Any:
    """msgspec is fast, and strict. What it refuses may only have a byte-order mark, or half of a surrogate
    pair, which JavaScript makes by cutting a string within an emoji."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        value = json.loads(data, parse_constant=_not_a_number, parse_float=_finite)
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


def _check_depth(body: Json) -> None:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = gc.get_referents(*level)  # The members of its lists and objects, with no loop here.
        if not level:
            return
    if any(isinstance(item, dict | list) for item in level):
        raise invalid(None, _TOO_DEEP)
