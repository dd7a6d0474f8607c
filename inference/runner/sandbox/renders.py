"""Renders a prompt, and finds the offsets up to which later prompts will probably be the same.

The prefix cache keeps a snapshot at each such cut. A cut is found by rendering a conversation that might come
next and comparing the two texts. It is only a hint: the prompt itself is always rendered whole.

An agent's history is long, so the other conversations are rendered from an excerpt of it, and each cut is
then looked up in the whole prompt by the text around it. If that is not there, the whole history is used.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Messages = list[dict[str, Any]]
Render = Callable[[Messages, bool], str]  # The flag asks for the generation prompt.

_CONTEXT = 32  # How many characters after a cut help to find it.


class Conversation(NamedTuple):
    messages: Messages
    add_generation_prompt: bool
    excerpt: Messages | None  # A short history with the same system message, last question and last step.
    another: Messages  # The start of another conversation with the same system message.
    shares_opening: bool  # Whether such conversations have a system message or tools in common.
    next_turn: Messages  # An answer and a new question, if they may make the template drop reasoning.


def render_with_cuts(render: Render, conversation: Conversation) -> tuple[str, list[int]]:
    """The first cut is where the next step of this turn departs from the prompt. Any others lie before it."""
    text = render(conversation.messages, conversation.add_generation_prompt)
    try:
        another = render(conversation.another, False) if conversation.shares_opening else ""
        end, *earlier = _by_excerpt(render, conversation, text, another) or _cuts(
            render, text, conversation.messages, conversation.next_turn
        )
    except Exception:  # A template is a program, and may refuse these conversations in any way.
        return text, []
    return text, [end, *(cut for cut in (shared_length(text, another), *earlier) if 0 < cut < end)]


def _cuts(render: Render, text: str, messages: Messages, next_turn: Messages) -> list[int]:
    others = [messages, messages + next_turn] if next_turn else [messages]
    return [shared_length(text, render(other, False)) for other in others]


def _by_excerpt(render: Render, conversation: Conversation, text: str, another: str) -> list[int] | None:
    if conversation.excerpt is None:
        return None
    try:
        short = render(conversation.excerpt, conversation.add_generation_prompt)
        end, *dropped = _cuts(render, short, conversation.excerpt, conversation.next_turn)
        question = shared_length(short, another or render(conversation.another, False))
    except Exception:
        return None
    if not text.endswith(short[end:]):
        return None
    cuts = [len(text) - len(short) + end]
    for cut in dropped:
        if cut < end:
            start, stop = sorted((question, cut))
            if (place := text.rfind(short[start : stop + _CONTEXT])) < 0:
                return None
            cuts.append(place + cut - start)
    return cuts


def shared_length(one: str, other: str) -> int:
    """The length of their common prefix."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one.startswith(other[low:middle], low) else (low, middle - 1)
    return low
