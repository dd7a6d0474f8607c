"""The private names of other libraries that the runner uses.

Any release may move or change these. `tests/test_libraries.py` then fails, and only this file needs mending.
"""

from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mlx_lm.tokenizer_utils import _infer_thinking
from mlx_lm.utils import _tokenizer_defaults


def tokenizer_defaults(folder: Path) -> dict[str, Any]:
    """The tokenizer's settings that mlx-lm supplies for this kind of model."""
    return _tokenizer_defaults(folder) or {}


def infer_reasoning_tags(token_ids: Mapping[str, int]) -> tuple[str, str] | None:
    # This is all that mlx-lm asks of a tokenizer here, and it spares building the vocabulary again.
    tokenizer = SimpleNamespace(get_vocab=lambda: token_ids, encode=lambda *_, **__: ())
    opener, closer, *_ = _infer_thinking(tokenizer)
    return (opener, closer) if opener else None


def disable_word_cache(tokenizer_model: Any) -> None:
    """Only some kinds of model in `tokenizers` have one."""
    if resize_cache := getattr(tokenizer_model, "_resize_cache", None):
        resize_cache(0)


def run_head(drafter: Any, embeddings: Any, hidden: Any, cache: list[Any]) -> Any:
    """One pass of a head of mlx-vlm's, on a cache that the head does not own."""
    return drafter._forward_hidden(embeddings, hidden, None, cache)[0]


def project_context_by_layer(drafter: Any) -> None:
    """mlx-vlm's DFlash would otherwise keep a second copy of some weights, outside of the memory budget."""
    drafter._project_context_kv = lambda hidden: None
