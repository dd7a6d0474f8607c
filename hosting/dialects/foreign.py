"""What becomes of a field that belongs to another API, or to another server's form of this one.

Clients send such fields freely. One that would change the reply is never ignored in silence: it is read under
the dialect's own name for it, or refused, or noted on the record if it is only a hint. A dialect whose shape
has a field reads it itself, and these tables do not apply.
"""

from functools import reduce
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from hosting.core.errors import unsupported
from hosting.gateway.dialect import Json
from hosting.transport.bodies import validate

RequestT = TypeVar("RequestT", bound=Struct)

SYNONYMS = (
    (
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "max_new_tokens",
        "n_predict",
        "num_predict",
    ),
    ("min_tokens", "min_new_tokens"),
    ("stop", "stop_sequences"),
    ("seed", "random_seed", "sampling_seed"),
    ("repetition_penalty", "repeat_penalty"),
    ("thinking_budget", "thinking_token_budget", "thinking_budget_tokens", "reasoning_budget"),
    ("chat_template_kwargs", "chat_template_args"),
    ("instructions", "system"),
)


class Refusal(NamedTuple):
    hint: str
    neutral: tuple[object, ...] = ()  # Values that ask for nothing, as null and empty ones do.


def _each(names: str, hint: str, *neutral: object) -> dict[str, Refusal]:
    return dict.fromkeys(names.split(), Refusal(hint, neutral))


_SAMPLERS = "Use `temperature`, `top_k`, `top_p`, `min_p` and the penalties."
_ONLY_IN_CHAT = "This route has no such field. `/v1/chat/completions` has."
REFUSED = {
    **_each(
        "guided_json guided_regex guided_choice guided_grammar structured_outputs grammar regex ebnf format",
        "Use `response_format` with a JSON schema.",
    ),
    **_each("typical_p tfs_z length_penalty guidance_scale", _SAMPLERS, 1),
    **_each("mirostat mirostat_mode top_a xtc_probability dry_multiplier dynatemp_range", _SAMPLERS, 0),
    **_each("smoothing_factor no_repeat_ngram_size use_beam_search logits_processors", _SAMPLERS, 0),
    **_each("top_n_sigma", _SAMPLERS, 0, -1),
    **_each("do_sample", "Set `temperature` to 0.", True),
    **_each("stop_token_ids stop_regex", "Send stop strings."),
    **_each("bad_words allowed_token_ids", "Use `logit_bias`."),
    **_each("include_stop_str_in_output no_stop_trim", "A reply ends before its stop string.", False),
    **_each("truncate_prompt_tokens", "Shorten the prompt yourself."),
    **_each("chat_template", "An admin sets a model's template."),
    **_each("lora lora_path adapters", "An admin registers an adapter as a model."),
    **_each("documents", "Put their text in a message."),
    **_each("system instructions", "Send the text as a system message."),
    **_each("best_of", "Ask for `n` choices with `logprobs`, and pick the best.", 1),
    **_each("n n_cmpl", "Send a request for each reply.", 1),
    **_each("echo suffix prompt_logprobs n_probs", "Use `/v1/completions`.", False),
    **_each("tools continue_final_message", _ONLY_IN_CHAT, False),
    **_each("tool_choice", _ONLY_IN_CHAT, "auto"),
    **_each("parallel_tool_calls", _ONLY_IN_CHAT, True),
    **_each("functions", "Send them as `tools`."),
    **_each("function_call", "Use `tool_choice`."),
    **_each("audio", "The models write text only."),
    **_each("modalities", 'The models write text only: send ["text"].', ["text"]),
    **_each("web_search_options", "Offer the model a search tool of your own."),
    **_each("moderation", "Moderate the text yourself."),
    **_each("conversation previous_response_id thread", "Send the whole conversation."),
    **_each("compaction", "Ask the model for a summary, and send that in place of the history."),
    **_each("multi_agent", "Run the other agents yourself, behind a tool.", {"enabled": False}),
    **_each("container", "Run the code yourself, behind a tool."),
    **_each("mcp_servers", "Call the servers yourself, and offer their tools in `tools`."),
}
# Agents and editors send these with every request, and work without them. Each has its neutral values.
NOTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("verbosity", "text.verbosity"), ("medium",)),
    **dict.fromkeys(("context_management", "resumption", "output_config.task_budget"), ()),
    **dict.fromkeys(("repeat_last_n", "repetition_context_size"), (-1,)),
    **dict.fromkeys(("n_indent", "t_max_predict_ms"), (0,)),
    "reasoning.mode": ("standard",),
    "reasoning.context": ("auto",),
    "reasoning.exclude": (False,),
    "reasoning.experimental": (),
    "reasoning_format": ("auto", "deepseek", "parsed"),
    **dict.fromkeys(("skip_special_tokens", "include_reasoning"), (True,)),
    "options": (),
    "samplers": (),
}
_NOTED_PATHS = [(name, name.split(".")) for name in NOTED]
_NOTHING: tuple[object, ...] = (None, "", "none", [], {})


def read_request(body: Json, shape: type[RequestT]) -> RequestT:
    """As `validate`, once the foreign fields have been renamed or refused."""
    own, body = shape.__struct_fields__, dict(body)
    for names in SYNONYMS:
        if ours := next((name for name in names if name in own), None):
            for name in names:
                if name not in own and (value := body.pop(name, None)) is not None:
                    body[ours] = value if body.get(ours) is None else body[ours]
    request = validate(body, shape)
    for name in sorted((body.keys() & REFUSED.keys()).difference(own)):
        refuse_field(body, name, REFUSED[name])
    return request


def refuse_field(body: Json, name: str, refusal: Refusal) -> None:
    if body.get(name) not in _NOTHING + refusal.neutral:
        raise unsupported(name, refusal.hint)


def without_unset_seed(body: Json) -> Json:
    """For Ollama and llama.cpp, a seed of -1 asks for a random one."""
    return body | {"seed": None} if body.get("seed") == -1 else body


def unheeded_note(body: Json) -> tuple[str, ...]:
    names = [
        f"`{name}`"
        for name, path in _NOTED_PATHS
        if path[0] in body and reduce(_member, path, body) not in _NOTHING + NOTED[name]
    ]
    return (f"These fields had no effect: {', '.join(names)}.",) if names else ()


def _member(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None
