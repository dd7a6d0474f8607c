"""The built-in formats, as data. The modules here group them by how they write arguments."""

from collections.abc import Mapping
from types import MappingProxyType

from toolcalls.families import envelopes, literals, tagged
from toolcalls.families.common import ENVELOPE, JSON, PYTHON
from toolcalls.families.envelopes import HERMES, LLAMA3, MISTRAL_V3
from toolcalls.families.literals import (
    DEEPSEEK_V31,
    FUNCTION_GEMMA,
    GEMMA4,
    HARMONY,
    KIMI_K2,
    MISTRAL,
    PYTHONIC,
)
from toolcalls.families.tagged import GLM, MINIMAX_M2, QWEN3_CODER
from toolcalls.format import Format

__all__ = [
    "DEEPSEEK_V31",
    "ENVELOPE",
    "FORMATS",
    "FUNCTION_GEMMA",
    "GEMMA4",
    "GLM",
    "HARMONY",
    "HERMES",
    "JSON",
    "KIMI_K2",
    "LLAMA3",
    "MINIMAX_M2",
    "MISTRAL",
    "MISTRAL_V3",
    "PYTHON",
    "PYTHONIC",
    "QWEN3_CODER",
]

FORMATS: Mapping[str, Format] = MappingProxyType(
    {format.name: format for format in (*envelopes.ALL, *literals.ALL, *tagged.ALL)}
)
