"""Changes a request to meet a service's refusal, since services agree on little beyond the basics.

A client cannot do this itself. It may have named a local model and been moved here, Russet wrote some of the
fields, and an agent cannot take its history back. Nothing is remembered between requests, so one user's bad
value changes nothing for another.
"""

import hashlib
import re
from collections.abc import Callable, Iterator

from inference.upstream.bodies import Json
from inference.upstream.errors import Complaint

# A reply is of use without these, so one that a refusal names is left out.
_DISPENSABLE = (
    *("stream_options", "encoding_format", "own_token_ids", "truncate_prompt_tokens", "truncate"),
    *("chat_template_kwargs", "reasoning_effort", "thinking_budget", "prediction", "parallel_tool_calls"),
)
# These are left out only if the service does not have them. A value that is out of range is the client's.
_WISHES = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "min_tokens", "ignore_eos", "input_type"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
    *("continue_final_message", "add_generation_prompt"),
)
_LACKED = re.compile(
    r"un(supported|known|recogni[sz]ed|expected)|not (support|permitted)|deprecated|cannot both",
    re.IGNORECASE,
)
# Dropping a limit below this one could make the reply far longer, as when the service demands a minimum.
_MODEST_MAX_TOKENS = 4096
_LIMIT_REFUSED = re.compile(r"max_(completion_)?tokens.*(range|less than|at most|greater than|>)")
_LIMIT_TOO_LARGE = re.compile(
    r"max_(completion_)?tokens.*(too large|exceed context)|in the (completion|output)|\d output tokens"
)


def adapt(body: Json, complaint: Complaint) -> str | None:
    """Changes the body, and returns a note for the record, which may be empty. None if nothing would help."""
    said = complaint.text
    limit = next((name for name in ("max_tokens", "max_completion_tokens") if body.get(name)), "")
    is_generous = body.get(limit, 0) > _MODEST_MAX_TOKENS
    if limit and (_LIMIT_TOO_LARGE.search(said) or (is_generous and _LIMIT_REFUSED.search(said))):
        most = body.pop(limit)
        if "prompt" in body:
            body[limit] = None  # A completion without the field gets 16 tokens.
        return f"The outside service allows fewer than {most} tokens, so its own limit applied."
    if complaint.is_overflow:  # Its advice may name a field, such as `truncate`, that it does not refuse.
        return None
    if limit == "max_tokens" and "max_completion_tokens" in said:
        body["max_completion_tokens"] = body.pop(limit)
        return ""
    named = set(re.findall(r"\w+", said))
    optional = (*_DISPENSABLE, *(_WISHES if _LACKED.search(said) else ()))
    if refused := [name for name in optional if name in named and body.pop(name, None) is not None]:
        return f"The outside service refused {', '.join(refused)}, which was left out."
    for wording, change, note in _CHANGES:
        if re.search(wording, said):
            before = repr(body)
            change(body)
            return None if repr(body) == before else f"The outside service {note}."
    return None


def _turns(body: Json, role: str) -> Iterator[Json]:
    return (message for message in body.get("messages", ()) if message["role"] == role)


def _calls(body: Json) -> Iterator[Json]:
    return (call for turn in _turns(body, "assistant") for call in turn.get("tool_calls", ()))


def _add_reasoning(body: Json) -> None:
    for turn in _turns(body, "assistant"):
        turn.setdefault("reasoning_content", " ")


def _remove_reasoning(body: Json) -> None:
    for turn in _turns(body, "assistant"):
        turn.pop("reasoning_content", None)


def _sign_calls(body: Json) -> None:
    """With the value that Google gives for calls that another model made."""
    for call in _calls(body):
        call["extra_content"] = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def _shorten_ids(body: Json) -> None:
    """Mistral takes only nine letters and digits, which suits every other limit too."""
    for holders, name in ((_calls(body), "id"), (_turns(body, "tool"), "tool_call_id")):
        for holder in holders:
            if not re.fullmatch(r"[a-zA-Z0-9]{9}", holder[name]):
                holder[name] = hashlib.sha256(holder[name].encode()).hexdigest()[:9]


def _keep_one_system_message(body: Json) -> None:
    for turn in _turns(body, "system"):
        turn["role"] = "system" if turn is body["messages"][0] else "user"


# The first whose wording is in the refusal applies.
_CHANGES: tuple[tuple[str, Callable[[Json], None], str], ...] = (
    (
        r"Missing .?reasoning_content|reasoning_content.* (is missing|must be passed back)",
        _add_reasoning,
        "demands reasoning in every earlier turn, so it was sent blank where there is none",
    ),
    ("reasoning_content", _remove_reasoning, "refused reasoning_content, which was left out"),
    ("thought_signature", _sign_calls, "demands signatures on earlier calls, so it was told to check none"),
    (r"Tool call id was|tool_calls\[\d+\]\.id", _shorten_ids, "refused the ids of calls, so it got others"),
    (
        r"System message must be at the beginning|Unexpected role 'system'",
        _keep_one_system_message,
        "takes one system message, so the others were sent as the user's",
    ),
)
