"""What is kept of an ended generation: its record's last columns, and its parser failures."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from hosting.gateway.admission import Admitted
from hosting.gateway.dialect import Json
from hosting.gateway.generation import Generation
from hosting.gateway.misses import explain_misses
from hosting.gateway.reply import Choice, fold
from hosting.records import models
from hosting.records.closing import Outcome
from hosting.records.models import MESSAGE_LENGTH, storable
from inference.events import Accepted, CallStart, ParserFailure, Step
from inference.jobs import Chat
from toolcalls import FailureKind

EXCERPT_BYTES = 16_000
# Later failures of a reply are recorded without their text.
MAX_EXCERPTS = 8
# Room for the markup that opens a call, which ends with its name.
CALL_HEAD_BYTES = 512


class _Call(NamedTuple):
    name: str
    step: int


def complete_record(generation: Generation) -> None:
    record, reply, error = generation.record, generation.reply, generation.error
    record.prompt_tokens, record.completion_tokens, record.cached_tokens, record.cost = generation.used
    record.notes += reply.truncation_notes
    record.accepted_draft_tokens = reply.accepted_draft_tokens
    if record.status == models.Request.Status.COMPLETED and (finish := reply.choices[0].finish):
        record.finish_reason = finish.reason
    if error:
        message = generation.admitted.dialect.wording(error)
        record.error_code, record.error_message = error.code, storable(message)[:MESSAGE_LENGTH]


def outcomes_of(generations: Sequence[Generation]) -> list[Outcome]:
    """This may query."""
    outcomes = [_outcome_of(generation) for generation in generations]
    explain_misses(generations, outcomes)
    return outcomes


def _outcome_of(generation: Generation) -> Outcome:
    outcome = Outcome(generation.record)
    if accepted := generation.reply.accepted:
        for index, choice in enumerate(generation.reply.choices):
            _add_failures(outcome, generation.admitted, accepted, index, choice)
    outcome.record.parser_failure_count = len(outcome.failures)
    return outcome


def _add_failures(
    outcome: Outcome, admitted: Admitted, accepted: Accepted, index: int, choice: Choice
) -> None:
    job = admitted.job
    for found, reported, call in _failures(choice.steps):
        failure = models.ParserFailure(
            request=outcome.record,
            model=outcome.record.model,
            format=accepted.tool_format,
            kind=found.kind,
            choice=index,
            position=found.position,
        )
        outcome.failures.append(failure)
        if not admitted.keeps_excerpts or len(outcome.excerpts) >= MAX_EXCERPTS:
            continue
        first, last = _window(choice.steps, found.position, call.step if call else reported, reported)
        tools = job.input.tools if isinstance(job.input, Chat) else ()
        excerpt = models.Excerpt(
            failure=failure,
            detail=storable(found.detail),
            tool=storable(call.name) if call else "",
            output=storable("".join(step.raw for step in choice.steps[first:last])),
            start=sum(len(step.raw) for step in choice.steps[:first]),
            is_whole=(first, last) == (0, len(choice.steps)),
            prompt_suffix=accepted.prompt_suffix,
            delivered=_delivered(choice.steps[first:last])
            | {"finish_reason": choice.finish and choice.finish.reason},
            schemas=json.dumps({tool.name: tool.parameters for tool in tools}, ensure_ascii=False),
        )
        outcome.excerpts.append(excerpt)


def _failures(steps: list[Step]) -> Iterator[tuple[ParserFailure, int, _Call | None]]:
    """Each failure, the step that reported it, and its call, whose name may follow it within that step."""
    call = None
    for index, step in enumerate(steps):
        starts = [_Call(part.name, index) for part in step.parts if isinstance(part, CallStart)]
        call = starts[-1] if starts else call
        for part in step.parts:
            if isinstance(part, ParserFailure):
                yield part, index, None if part.kind == FailureKind.NAMELESS_MARKUP else call


def _window(steps: list[Step], position: int, opened: int, reported: int) -> tuple[int, int]:
    """The slice of steps around a position whose text fills an excerpt.

    If they fit, it has all from the step that `opened` the call to the one that `reported` the failure, since
    only with those can it be parsed again.
    """
    failing = bisect_left(list(accumulate(len(step.raw) for step in steps)), position)
    offsets = [0, *accumulate(len(storable(step.raw).encode()) for step in steps)]
    start = min(offsets[failing] - EXCERPT_BYTES // 2, offsets[-1] - EXCERPT_BYTES)
    earliest, latest = offsets[reported + 1] - EXCERPT_BYTES, offsets[opened] - CALL_HEAD_BYTES
    if earliest <= latest:
        start = max(earliest, min(start, latest))
    first = bisect_left(offsets, start)
    return first, bisect_right(offsets, offsets[first] + EXCERPT_BYTES) - 1


def _delivered(steps: list[Step]) -> Json:
    message = fold(steps)
    calls = [{"name": call.name, "arguments": storable(call.arguments)} for call in message.tool_calls]
    return {
        "content": storable(message.content),
        "reasoning": storable(message.reasoning),
        "tool_calls": calls,
    }
