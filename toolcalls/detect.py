"""Tells a checkpoint's format from its chat template and its vocabulary."""

from collections.abc import Container

from toolcalls.families import FORMATS
from toolcalls.format import Format

# The first row whose every sign is in the template wins, so a format precedes those whose signs it shares.
_TEMPLATE_SIGNS = (
    ("harmony", ("<|channel|>", "<|message|>")),
    ("gemma4", ("<|tool_call>", "<tool_call|>")),
    ("function_gemma", ("<start_function_call>",)),
    ("minimax_m2", ("<minimax:tool_call>",)),
    ("kimi_k2", ("<|tool_call_argument_begin|>",)),
    ("deepseek_v31", ("<｜tool▁call▁begin｜>",)),
    ("pythonic", ("<|tool_call_start|>",)),
    ("pythonic", ("<|tool_list_start|>",)),
    ("glm", ("<tool_call>", "<arg_key>")),
    ("qwen3_coder", ("<tool_call>", "<function=", "<parameter=")),
    ("hermes", ("<tool_call>", "arguments")),
    ("mistral", ("[TOOL_CALLS]", "[ARGS]")),
    ("mistral_v3", ("[TOOL_CALLS]",)),
    ("llama3", ("<|python_tag|>",)),
    ("llama3", ("<|start_header_id|>", "ipython", "parameters")),
)

# For templates that list the tools but never write a call.
_VOCABULARY_SIGNS = (
    ("kimi_k2", "<|tool_call_argument_begin|>"),
    ("pythonic", "<|tool_call_start|>"),
    ("glm", "<arg_key>"),
    ("mistral", "[ARGS]"),
    ("mistral_v3", "[TOOL_CALLS]"),
    ("hermes", "<tool_call>"),
)


def detect_format(template: str, vocabulary: Container[str]) -> Format | None:
    """The format that the checkpoint was trained to write, or None if it is none of `FORMATS`."""
    if "<tool_calls>" in template:  # A list in one tag, in a template that may mention hermes's tag too.
        return None
    for name, signs in _TEMPLATE_SIGNS:
        if all(sign in template for sign in signs):
            return FORMATS[name]
    # Fine-tunes inherit tokens that they never learned, and a template that writes calls in some other way
    # knows better than the vocabulary.
    if "tools" in template and "tool_calls" not in template:
        return next((FORMATS[name] for name, token in _VOCABULARY_SIGNS if token in vocabulary), None)
    return None
