"""The private names of other libraries that the runner uses. Only `sandbox/jinja.py` has one more.

Any release may move or change these. `tests/test_libraries.py` then fails, and only this file needs mending.
"""

from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mlx_lm.tokenizer_utils import _infer_thinking, _infer_tool_parser
from mlx_lm.utils import _tokenizer_defaults


def tokenizer_defaults(folder: Path) -> dict[str, Any]:
    """The tokenizer's settings that mlx-lm supplies for this kind of model."""
    return _tokenizer_defaults(folder) or {}


def infer_tool_parser(template: str, token_ids: Mapping[str, int]) -> str | None:
    """The name of a module in `mlx_lm.tool_parsers`."""
    name: str | None = _infer_tool_parser(_as_tokenizer(token_ids, template))
    return name


def infer_reasoning_tags(token_ids: Mapping[str, int]) -> tuple[str, str] | None:
    opener, closer, *_ = _infer_thinking(_as_tokenizer(token_ids))
    return (opener, closer) if opener else None


def disable_word_cache(tokenizer_model: Any) -> None:
    """Only some kinds of model in `tokenizers` have one."""
    if resize_cache := getattr(tokenizer_model, "_resize_cache", None):
        resize_cache(0)


def _as_tokenizer(token_ids: Mapping[str, int], template: str = "") -> Any:
    """All that mlx-lm asks of a tokenizer here, without building the vocabulary again at each question."""
    return SimpleNamespace(chat_template=template, get_vocab=lambda: token_ids, encode=lambda *_, **__: ())
