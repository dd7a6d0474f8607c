"""Renders Jinja in a child of the sandbox, with the filters and tags that transformers gives chat templates.

The private name is used here and not in `internals`, which imports MLX. `tests/test_libraries.py` pins it.
"""

import functools
from typing import Any

from transformers.utils.chat_template_utils import _compile_jinja_template

_compiled = functools.lru_cache(maxsize=8)(_compile_jinja_template)


def check(source: str) -> None:
    """Raises if the template does not compile. That evaluates its constants, so it too can cost anything."""
    _compiled(source)


def render(source: str, variables: dict[str, Any]) -> str:
    return str(_compiled(source).render(variables))
