"""Chooses the format in which a model's replies are parsed."""

import importlib
import pkgutil
from dataclasses import replace
from typing import Any

from mlx_lm import tool_parsers

from inference.jobs import PLAIN_FORMAT
from inference.runner import internals
from inference.runner.prompts.vocabulary import Vocabulary
from toolcalls import FORMATS, Format, buffering_format, detect_format
from toolcalls.format import Tools


def native_format(
    override: str | None, configured: str | None, template: str, vocabulary: Vocabulary
) -> Format | None:
    """Ours where we have one, else mlx-lm's. None if the model was taught no format that either knows."""
    if override == PLAIN_FORMAT:
        return None
    if override:
        return FORMATS.get(override) or _borrowed(override, vocabulary)
    if detected := detect_format(template, vocabulary.ids):
        return detected
    name = configured or internals.infer_tool_parser(template, vocabulary.ids)
    return (FORMATS.get(name) or _borrowed(name, vocabulary)) if name else None


def plain_format(vocabulary: Vocabulary) -> Format:
    """What the plain instruction asks for: Hermes's calls, which most models have seen somewhere."""
    hermes = FORMATS["hermes"]
    tags = internals.infer_reasoning_tags(vocabulary.ids)
    opener, closer = tags or (hermes.reasoning_opener, hermes.reasoning_closer)
    return replace(hermes, reasoning_opener=opener, reasoning_closer=closer)


def _borrowed(name: str, vocabulary: Vocabulary) -> Format:
    known = [module.name for module in pkgutil.iter_modules(tool_parsers.__path__)]
    if name not in known:
        choices = ", ".join(sorted({*FORMATS, *known, PLAIN_FORMAT}))
        raise ValueError(f"There is no tool format {name!r}. Choose one of {choices}.")
    module = importlib.import_module(f"{tool_parsers.__name__}.{name}")

    def parse(text: str, tools: Tools) -> list[tuple[str, dict[str, Any]]]:
        declared = [{"type": "function", "function": {"name": k, "parameters": v}} for k, v in tools.items()]
        found = module.parse_tool_call(text, declared)
        return [(call["name"], call["arguments"]) for call in (found if isinstance(found, list) else [found])]

    return buffering_format(
        name,
        module.tool_call_start,
        module.tool_call_end,
        parse,
        internals.infer_reasoning_tags(vocabulary.ids),
    )
