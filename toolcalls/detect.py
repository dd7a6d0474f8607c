"""Tells a checkpoint's format from its chat template and its vocabulary."""

from collections.abc import Container

from toolcalls.families import FORMATS
from toolcalls.format import Format

# The first row whose every sign is in the template wins, so a format precedes those whose signs it shares.
_TEMPLATE_SIGNS = (
    ("muse", ("<atem:function_calls>",)),
    ("minimax_m3", ("]<]minimax[>[",)),
    ("deepseek_v41", ("｜DSML｜", " calls>")),
    ("deepseek_v32", ("｜DSML｜", "function_calls>")),
    ("deepseek_v4", ("｜DSML｜",)),
    ("kimi_k3", ("<|open|>", "<|close|>", "<|sep|>")),
    ("hunyuan3", ("<tool_sep", "<arg_key", ":opensource")),
    ("hunyuan3_preview", ("<tool_sep>", "<arg_key>")),
    ("minicpm5", ("<function name=", "<param name=")),
    ("seed_oss", ("<seed:tool_call>",)),
    ("cohere", ("<|START_ACTION|>",)),
    ("cohere", ("<|START_RESPONSE|>",)),
    ("nemotron", ("<TOOLCALL>",)),
    ("apriel", ("<tool_calls>[", "[BEGIN FINAL RESPONSE]")),
    ("apertus", ("<|tools_prefix|>",)),
    ("olmo3", ("<function_calls>", "<functions>")),
    ("llama4", ("<|header_start|>", "ipython")),
    ("harmony", ("<|channel|>", "<|message|>")),
    ("gemma4", ("<|tool_call>", "<tool_call|>")),
    ("function_gemma", ("<start_function_call>",)),
    ("minimax_m2", ("<minimax:tool_call>",)),
    ("kimi_k2", ("<|tool_call_argument_begin|>",)),
    ("deepseek_v31", ("<｜tool▁call▁begin｜>",)),
    ("pythonic", ("<|tool_call_start|>",)),
    ("pythonic", ("<|tool_list_start|>",)),
    ("longcat", ("<longcat_tool_call>", "<longcat_arg_key>")),
    ("longcat_json", ("<longcat_tool_call>",)),
    ("laguna", ("<tool_call>", "<arg_key>", "</assistant>")),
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
    for name, signs in _TEMPLATE_SIGNS:
        if all(sign in template for sign in signs):
            # A list in one tag is another format, whose template may mention Hermes's tag too.
            return None if "<tool_call>" in signs and "<tool_calls>" in template else FORMATS[name]
    # Fine-tunes inherit tokens that they never learned, and a template that writes calls in some other way
    # knows better than the vocabulary.
    if "tools" in template and "tool_calls" not in template:
        return next((FORMATS[name] for name, token in _VOCABULARY_SIGNS if token in vocabulary), None)
    return None
