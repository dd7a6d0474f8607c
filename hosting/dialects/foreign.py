"""What becomes of a field that belongs to another API, or to another server's form of this one.

Clients send such fields freely. One that would change the reply is never ignored in silence: it is read under
the dialect's own name for it, or refused, or noted on the record if it is only a hint. A dialect whose shape
has a field reads it itself, and these tables do not apply.
"""

from collections.abc import Collection, Iterable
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
    ("repetition_penalty", "repeat_penalty", "rep_pen"),
    ("thinking_budget", "thinking_token_budget", "thinking_budget_tokens", "reasoning_budget"),
    ("chat_template_kwargs", "chat_template_args", "template_vars"),
    ("instructions", "system"),
    ("ignore_eos", "ban_eos_token"),
    ("response_format", "text.format", "output_config.format"),
    ("reasoning_effort", "output_config.effort"),
    ("dimensions", "output_dimension"),
    ("input_type", "prompt_name"),
    ("documents", "texts"),
    ("truncate", "truncation"),
)


class Refusal(NamedTuple):
    hint: str
    neutral: tuple[object, ...] = ()  # Values that ask for nothing, as null and empty ones do.


def refusals(names: str, hint: str, *neutral: object) -> dict[str, Refusal]:
    return dict.fromkeys(names.split(), Refusal(hint, neutral))


_SAMPLERS = "Use `temperature`, `top_k`, `top_p`, `min_p` and the penalties."
_USE_A_SCHEMA = "Use `response_format` with a JSON schema."
_OWN_SEARCH = "Offer the model a search tool of your own."
_ONLY_IN_CHAT = "This route has no such field. `/v1/chat/completions` has."
REFUSED = {
    **refusals(
        "guided_json guided_regex guided_choice guided_grammar structured_outputs grammar regex ebnf format",
        _USE_A_SCHEMA,
    ),
    **refusals("structural_tag regex_pattern grammar_string output_format.schema", _USE_A_SCHEMA),
    **refusals("typical_p typical tfs_z tfs length_penalty guidance_scale num_beams", _SAMPLERS, 1),
    **refusals("epsilon_cutoff eta_cutoff penalty_alpha custom_logit_processor", _SAMPLERS, 0),
    **refusals("mirostat mirostat_mode top_a xtc_probability dry_multiplier dynatemp_range", _SAMPLERS, 0),
    **refusals("smoothing_factor no_repeat_ngram_size use_beam_search logits_processors", _SAMPLERS, 0),
    **refusals("top_n_sigma adaptive_target", _SAMPLERS, 0, -1),
    **refusals("do_sample", "Set `temperature` to 0.", True),
    **refusals("stop_token_ids stop_regex", "Send stop strings."),
    **refusals("bad_words allowed_token_ids banned_strings banned_tokens", "Use `logit_bias`."),
    **refusals("include_stop_str_in_output no_stop_trim", "A reply ends before its stop string.", False),
    **refusals("truncate_prompt_tokens", "Shorten the prompt yourself."),
    **refusals("chat_template role_mapping", "An admin sets a model's template."),
    **refusals("add_special_tokens", "The model's template writes them.", False),
    **refusals("prompt_embeds input_ids", "Send text, or token ids as the `prompt` of `/v1/completions`."),
    **refusals(
        "response_prefix", "End the conversation with the assistant's words, and have them continued."
    ),
    **refusals("logprobs top_logprobs", _ONLY_IN_CHAT, False),
    **refusals(
        "logprob_token_ids post_sampling_probs", "Use `logprobs`, which are the model's raw values.", False
    ),
    **refusals("return_token_ids return_tokens_as_token_ids", "Send the text to `/tokenize`.", False),
    **refusals("lora lora_path adapters", "An admin registers an adapter as a model."),
    **refusals("documents", "Put their text in a message."),
    **refusals("system instructions", "Send the text as a system message."),
    **refusals("best_of", "Ask for `n` choices with `logprobs`, and pick the best.", 1),
    **refusals("n", "Send a request for each reply.", 1),
    **refusals("echo suffix prompt_logprobs n_probs", "Use `/v1/completions`.", False),
    **refusals("tools continue_final_message", _ONLY_IN_CHAT, False),
    **refusals("tool_choice", _ONLY_IN_CHAT, "auto"),
    **refusals("parallel_tool_calls", _ONLY_IN_CHAT, True),
    **refusals("functions", "Send them as `tools`."),
    **refusals("function_call", "Use `tool_choice`."),
    **refusals("audio", "The models write text only."),
    **refusals("modalities", 'The models write text only: send ["text"].', ["text"]),
    **refusals("web_search_options enable_search", _OWN_SEARCH, False),
    **refusals("search_parameters", _OWN_SEARCH, {"mode": "off"}),
    **refusals("plugins", "Do their work in your client, behind a tool."),
    **refusals("moderation", "Moderate the text yourself."),
    **refusals("conversation previous_response_id thread", "Send the whole conversation."),
    **refusals("compaction", "Ask the model for a summary, and send that in place of the history."),
    **refusals("multi_agent", "Run the other agents yourself, behind a tool.", {"enabled": False}),
    **refusals("container", "Run the code yourself, behind a tool."),
    **refusals("mcp_servers", "Call the servers yourself, and offer their tools in `tools`."),
}
# Agents and editors send these with every request, and work without them. Each has its neutral values.
NOTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("verbosity", "text.verbosity"), ("medium",)),
    **dict.fromkeys(("context_management", "resumption", "output_config.task_budget"), ()),
    **dict.fromkeys(("repeat_last_n", "repetition_context_size"), (-1,)),
    **dict.fromkeys(("presence_context_size", "frequency_context_size"), (-1,)),
    **dict.fromkeys(("min_keep", "n_cmpl"), (0, 1)),
    **dict.fromkeys(("models", "transforms", "preset", "prompt_mode", "extra_body"), ()),
    **dict.fromkeys(("repetition_detection", "mm_processor_kwargs", "vllm_xargs", "custom_params"), ()),
    **dict.fromkeys(("sampling_params", "generation_config", "thinking.keep"), ()),
    **dict.fromkeys(("safe_prompt", "watermarking", "temperature_last"), (False,)),
    **dict.fromkeys(("n_indent", "t_max_predict_ms"), (0,)),
    "reasoning.mode": ("standard",),
    "reasoning.context": ("auto",),
    "reasoning.exclude": (False,),
    "reasoning.experimental": (),
    "reasoning_format": ("auto", "deepseek", "parsed"),
    **dict.fromkeys(
        ("skip_special_tokens", "include_reasoning", "separate_reasoning", "parse_tool_calls"), (True,)
    ),
    "options": (),
    "samplers": (),
}
_NOTHING: tuple[object, ...] = (None, "", "none", [], {})


def read_request(body: Json, shape: type[RequestT], refused: dict[str, Refusal] = REFUSED) -> RequestT:
    """As `validate`, once the foreign fields have been renamed or refused."""
    own, body = shape.__struct_fields__, dict(body)
    foreign = body.keys() - own
    for names in SYNONYMS if foreign else ():
        if ours := next((name for name in names if name in own), None):
            for name in _given(names, foreign):
                if body.get(ours) is None and (value := _value(body, name)) is not None:
                    body[ours] = value
                body.pop(name, None)
    request = validate(body, shape)
    for name in _given(refused, foreign):
        refuse_field(body, name, refused[name])
    return request


def refuse_field(body: Json, name: str, refusal: Refusal) -> None:
    if _value(body, name) not in _NOTHING + refusal.neutral:
        raise unsupported(name, refusal.hint)


def without_unset_seed(body: Json) -> Json:
    """For Ollama and llama.cpp, a seed of -1 asks for a random one."""
    return body | {"seed": None} if body.get("seed") == -1 else body


def unheeded_note(body: Json) -> tuple[str, ...]:
    names = [f"`{name}`" for name in _given(NOTED, body) if _value(body, name) not in _NOTHING + NOTED[name]]
    return (f"These fields had no effect: {', '.join(names)}.",) if names else ()


def _given(names: Iterable[str], keys: Collection[str]) -> list[str]:
    return [name for name in names if name.partition(".")[0] in keys] if keys else []


def _value(body: Json, name: str) -> Any:
    """A name with a dot is that of an object's member."""
    outer, _, inner = name.partition(".")
    value = body.get(outer)
    return value if not inner else value.get(inner) if isinstance(value, dict) else None
