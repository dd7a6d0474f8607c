"""Renders Jinja chat templates exactly as transformers does, in a child of the sandbox.

The environment is built here because importing transformers would add a second to each runner's start, and
because most of a render's time goes to Jinja's checks on attributes, which have shortcuts for plain data.
`tests/prompts/test_jinja.py` holds the two environments to the same output and the same refusals.
"""

import functools
import json
from collections.abc import Mapping
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

_DICT_ATTRIBUTES = frozenset(dir(dict))


class _Namespace(Namespace):
    """Refuses private names, through which a template could change how Python treats the object."""

    def __init__(self, /, *arguments: Any, **values: Any) -> None:
        super().__init__()
        for name, value in dict(*arguments, **values).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"A namespace cannot hold the private name {name!r}.")
        super().__setitem__(name, value)


class _Dict:
    """Stands for `dict`, so that no template gets hold of a class."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *arguments: Any, **values: Any) -> dict[Any, Any]:
        return dict(*arguments, **values)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing in a prompt."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if type(obj) in (str, LoopContext, _Namespace):  # Jinja refuses only private names on these.
            return not attr.startswith("_")
        return super().is_safe_attribute(obj, attr, value)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML, and sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


environment = _Environment(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols])
environment.filters["tojson"] = _tojson
environment.globals.update(raise_exception=_raise_exception, dict=_Dict(), namespace=_Namespace)


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    return environment.from_string(source)


def check(source: str) -> None:
    """Raises if the template does not compile. That evaluates its constants, so it too can cost anything."""
    _compiled(source)


def render(
    source: str, variables: Mapping[str, Any], messages: list[Any], add_generation_prompt: bool
) -> str:
    return _compiled(source).render(variables, messages=messages, add_generation_prompt=add_generation_prompt)
