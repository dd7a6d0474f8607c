"""Reshapes any history that a client may send into one that the model's template accepts.

No step drops text. Each decides from a message and its neighbours alone, so that adding a turn leaves
the earlier ones as they were, and the prefix cache keeps working.
"""

import hashlib
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from inference.jobs import Message, ToolCall
from inference.runner.grammar import CallLayout
from inference.runner.prompts.templates.features import CallIds, TemplateFeatures
from inference.runner.prompts.templates.message_style import arguments_mapping
from toolcalls.names import MAX_NAME

# What stands in for a turn that a template demands and that nobody took.
FILLERS = {"user": Message("user", "Continue."), "assistant": Message("assistant", "OK.")}

# A message, and the results that answer its calls.
Exchange = tuple[Message, list[Message]]


def adapt(messages: Sequence[Message], features: TemplateFeatures, layout: CallLayout) -> list[Message]:
    exchanges = _with_fitting_ids(_exchanges(_with_reminders_folded(messages, features)), features.call_ids)
    flat = [message for exchange in exchanges for message in _unfold(*exchange, features, layout)]
    placed = _with_system_placed(flat, features)
    return _in_turns(
        placed if features.user_after_results else list(_with_results_answered(placed)), features
    )


def leading_systems(messages: Sequence[Message]) -> int:
    return next((index for index, each in enumerate(messages) if each.role != "system"), len(messages))


def _with_reminders_folded(messages: Sequence[Message], features: TemplateFeatures) -> list[Message]:
    """What an agent's own program says after a tool's result goes at the end of that result.

    As a user's turn it would look like a new question, before which many templates drop all reasoning. The
    model would lose its train of thought, and its last reply would have to be read again. If the user does
    speak before the model answers, there is a new question anyway, and nothing is moved.
    """
    folded: list[Message] = []
    for is_said, group in itertools.groupby(messages, lambda message: message.role in ("user", "system")):
        run = list(group)
        if is_said and folded and folded[-1].role == "tool" and all(_is_reminder(x, features) for x in run):
            folded[-1] = replace(folded[-1], content=_joined(folded[-1].content, *map(_reminder_text, run)))
        else:
            folded += run
    return folded


def _is_reminder(message: Message, features: TemplateFeatures) -> bool:
    is_system = message.role == "system"
    return message.is_reminder or (is_system and not features.late_system)


def _reminder_text(message: Message) -> str:
    text = message.content
    return text if not text or message.is_reminder else f"System message:\n{text}"


def _exchanges(messages: Sequence[Message]) -> list[Exchange]:
    """Pairs each result with a call just before it: by id, or else by order. A stray result stands alone."""
    exchanges: list[Exchange] = []
    for message in messages:
        if message.role == "tool" and exchanges and len(exchanges[-1][1]) < len(exchanges[-1][0].tool_calls):
            exchanges[-1][1].append(message)
        else:
            exchanges.append((message, []))
    return [(_calls_in_order_of(results, message), results) for message, results in exchanges]


def _calls_in_order_of(results: list[Message], message: Message) -> Message:
    """Many templates show no ids, so that only the order says which result belongs to which call."""
    if not results or len(message.tool_calls) == 1:
        return message
    calls = message.tool_calls
    places = defaultdict[str | None, deque[int]](deque)
    for place, call in enumerate(calls):
        places[call.id].append(place)
    matched = [places[each.tool_call_id].popleft() if places[each.tool_call_id] else None for each in results]
    unmatched = iter(sorted(place for left in places.values() for place in left))
    order = [next(unmatched) if place is None else place for place in matched]
    return replace(message, tool_calls=tuple(calls[place] for place in (*order, *unmatched)))


def _with_fitting_ids(exchanges: Iterable[Exchange], shape: CallIds) -> Iterator[Exchange]:
    count = 0
    earlier: dict[str | None, ToolCall] = {}
    for message, results in exchanges:
        if message.role == "tool":
            stray = ToolCall(message.tool_call_id or "", message.name or "tool", "")
            stray = earlier.get(stray.id) or replace(stray, id=_fitting_id(stray, count, shape))
            message = _answering(stray, message)
        if message.tool_calls:
            calls: dict[str, ToolCall] = {}
            for call in message.tool_calls:
                call_id = _fitting_id(replace(call, id="") if call.id in calls else call, count, shape)
                calls[call_id] = replace(call, id=call_id)
                if len(call.name) <= MAX_NAME:  # Any number of stray results may repeat it.
                    earlier[call.id] = calls[call_id]
                count += 1
            message = replace(message, tool_calls=tuple(calls.values()))
        yield message, list(map(_answering, message.tool_calls, results))


def _fitting_id(call: ToolCall, number: int, shape: CallIds) -> str:
    if shape == "numbered":
        return f"functions.{call.name}:{number}"
    if call.id and (shape == "any" or (len(call.id) == 9 and call.id.isalnum())):
        return call.id
    return hashlib.sha256(f"{call.id}:{number}".encode()).hexdigest()[:9]


def _answering(call: ToolCall, result: Message) -> Message:
    return replace(result, tool_call_id=call.id, name=call.name)


def _unfold(
    message: Message, results: list[Message], features: TemplateFeatures, layout: CallLayout
) -> Iterator[Message]:
    if message.role == "tool":
        yield message if features.results_without_calls else _results_as_text([message])
    elif not message.tool_calls:
        if message.role != "assistant" or message.content or features.empty_assistant:
            yield message
    elif not features.calls:
        written = layout.write([(call.name, arguments_mapping(call)) for call in message.tool_calls])
        yield replace(message, content=_joined(message.content.rstrip(), written), tool_calls=())
        yield from _shown_results(results, features)
    else:
        yield from _native_calls(message, results, features)


def _native_calls(message: Message, results: list[Message], features: TemplateFeatures) -> Iterator[Message]:
    if message.content and not features.text_beside_calls:
        yield replace(message, reasoning="", tool_calls=())
        message = replace(message, content="")
    if features.several_calls:
        yield message
        yield from _shown_results(results, features)
        return
    for index, call in enumerate(message.tool_calls):
        yield replace(Message("assistant") if index else message, tool_calls=(call,))
        yield from _shown_results(results[index : index + 1], features)


def _shown_results(results: list[Message], features: TemplateFeatures) -> list[Message]:
    return results if features.results or not results else [_results_as_text(results)]


def _results_as_text(results: list[Message]) -> Message:
    return Message("user", _joined(*(f"Result of {result.name}:\n{result.content}" for result in results)))


def _with_system_placed(messages: list[Message], features: TemplateFeatures) -> list[Message]:
    """A system message that the template will not take where it stands becomes the user's, in that place."""
    leading = leading_systems(messages)
    if features.several_systems and leading < len(messages):
        # Joined, they would all stand before the tools, and a change in the last would have those read again.
        return messages
    rest = [
        replace(message, role="user") if message.role == "system" and not features.late_system else message
        for message in messages[leading:]
    ]
    if not leading:
        return rest
    system = replace(messages[0], content=_joined(*(message.content for message in messages[:leading])))
    if features.first_system and (rest or features.no_user):
        return [system, *rest]
    if rest and rest[0].role == "user":
        return [replace(rest[0], content=_joined(system.content, rest[0].content)), *rest[1:]]
    return [replace(system, role="user"), *rest]


def _with_results_answered(messages: list[Message]) -> Iterator[Message]:
    for index, message in enumerate(messages):
        if message.role == "user" and index and messages[index - 1].role == "tool":
            yield FILLERS["assistant"]
        yield message


def _in_turns(messages: list[Message], features: TemplateFeatures) -> list[Message]:
    """Templates that demand turns count neither system messages, nor calls, nor results."""
    turns: list[list[Message]] = []  # Each is joined once, at the end.
    speaker = None
    has_user = any(message.role == "user" for message in messages)
    opens_with_user = not (features.assistant_first and (has_user or features.no_user))
    for message in messages:
        if speaker is None and message.role in ("assistant", "tool") and opens_with_user:
            turns.append([FILLERS[speaker := "user"]])
        if message.role in FILLERS and not message.tool_calls:
            if message.role == speaker and not features.any_order:
                if turns[-1][0].role == speaker and not turns[-1][0].tool_calls:
                    turns[-1].append(message)
                    continue
                turns.append([FILLERS["user" if speaker == "assistant" else "assistant"]])
            speaker = message.role
        turns.append([message])
    return list(map(_merged, turns)) or [FILLERS["user"]]


def _merged(turn: list[Message]) -> Message:
    if len(turn) == 1:
        return turn[0]
    content = _joined(*(message.content for message in turn))
    return replace(turn[0], content=content, reasoning=_joined(*(message.reasoning for message in turn)))


def _joined(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)
