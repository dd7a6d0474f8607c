"""Says why a prompt was not all cached, by comparing it with the turn before it.

The record of a chat keeps an *outline*: a short keyed digest of each message. Only a conversation's last two
turns keep theirs, so that the database does not grow with the square of its length. The comparing is done as
records are saved, so no reply waits for it.

The turn before is the one that conversations.py names. If an edit or another model has hidden that link, it
is the most similar among the user's latest conversations.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import compress, count, islice
from operator import ne
from typing import NamedTuple

import msgspec
from django.utils.crypto import salted_hmac

from hosting.core.sql import fetch
from hosting.gateway.attempts import UNAVOIDABLE_TOKENS
from hosting.gateway.generation import Generation
from hosting.records.closing import Outcome
from hosting.records.models import Miss, Request
from inference.chains import Digests, keyed
from inference.jobs import Chat, Message

DIGEST_BYTES = 4  # As in an array of the type "I".
MAX_MESSAGES = 4096  # An outline leaves out any later ones.
RECENT_OUTLINES = 48

_LATEST = """
    SELECT id, outline FROM records_request WHERE {} = %s AND outline IS NOT NULL
    ORDER BY created_at DESC LIMIT %s
"""


class Outline(msgspec.Struct, frozen=True, array_like=True):
    model: str
    worker: str
    system: int  # With the template's variables, which it mostly prints there.
    tools: int
    history: bytes  # A digest for each further message.
    boundaries: tuple[int, ...]  # In tokens. The next step of its turn should find the last one cached.
    previous: str = ""  # The id of the request that it carries on.

    @property
    def messages(self) -> Sequence[int]:
        return array("I", self.history)


class _Turn(NamedTuple):
    id: str
    outline: Outline


_decode = msgspec.msgpack.Decoder(Outline).decode


def explain_misses(generations: Sequence[Generation], outcomes: Sequence[Outcome]) -> None:
    """For records that are about to be saved together, in the order of their endings."""
    for index, (generation, outcome) in enumerate(zip(generations, outcomes, strict=True)):
        reading, record = generation.attempts.reading, generation.record
        if reading.first_worker is None or not generation.fallbacks.route.digests:
            continue
        cause, tokens = _first_miss(generation, outcome, outcomes[:index])
        if reading.repeated_tokens:
            cause = Miss.EVICTED if reading.first_worker == record.worker else Miss.ELSEWHERE
        record.cache_miss, record.missed_tokens = cause, tokens + reading.repeated_tokens
        read = generation.reply.prompt_tokens - reading.first_cached_tokens + reading.repeated_tokens
        reading_ms = (record.phases_ms or {}).get("reading", 0)
        record.missed_ms = round(reading_ms * record.missed_tokens / max(read, 1), 1)


def _first_miss(generation: Generation, outcome: Outcome, unsaved: Sequence[Outcome]) -> tuple[str, int]:
    """The cause, and the tokens that it cost the first attempt."""
    record, digests, accepted = (
        generation.record,
        generation.fallbacks.route.digests,
        generation.reply.accepted,
    )
    chat, cached = generation.fallbacks.route.job.input, generation.attempts.reading.first_cached_tokens
    assert accepted
    boundaries = accepted.boundaries or (max(accepted.prompt_tokens - UNAVOIDABLE_TOKENS, 1),)
    as_new = ("", 0) if cached >= boundaries[-1] else (Miss.NEW, accepted.prompt_tokens - cached)
    if not (digests and isinstance(chat, Chat)) or record.in_batch:
        return as_new
    outline = _outline(generation, chat, digests, boundaries)
    before = _turn_before(record, generation.admitted.previous_turn, outline, unsaved) if as_new[0] else None
    if record.first_token_ms is not None:  # Or it may have left only a part of its prompt in the cache.
        if before and outline.history.startswith(before.outline.history):
            outline = msgspec.structs.replace(outline, previous=before.id)
            outcome.outdates = before.outline.previous
        record.outline = msgspec.msgpack.encode(outline)
    if not before:
        return as_new
    missed = min(before.outline.boundaries[-1], boundaries[-1]) - cached
    if missed <= 1:  # Where a tokenizer cuts a text may differ by a token once more follows it.
        return "", 0
    return _cause(before.outline, outline, chat.messages, len(digests.system), cached), missed


def _cause(before: Outline, now: Outline, messages: Sequence[Message], first: int, cached: int) -> str:
    """`first` is the place of the first message after the system prompt."""
    if before.model != now.model:
        return Miss.MODEL
    if before.system != now.system:
        return Miss.SYSTEM
    if before.tools != now.tools:
        return Miss.TOOLS
    old, new = before.messages, now.messages
    changed = first + (alike := _common_length(old, new))
    if alike == min(len(old), len(new)):
        # Only the template can have changed the history: at a new question, many drop earlier reasoning.
        questions = [at for at, each in enumerate(messages) if each.role == "user" and not each.is_reminder]
        asks_anew = max(questions, default=-1) >= changed
        question = max((at for at in questions if at < changed), default=0)
        reasoned = [at for at in range(question, changed) if messages[at].role == "assistant"]
        if not (asks_anew and reasoned and len(before.boundaries) > 1 and cached >= before.boundaries[-2]):
            return Miss.EVICTED if before.worker == now.worker else Miss.ELSEWHERE
        changed = next((at for at in reasoned if messages[at].reasoning), reasoned[0])
    return f"{Miss.HISTORY} at message {changed + 1}"


def _outline(generation: Generation, chat: Chat, digests: Digests, boundaries: tuple[int, ...]) -> Outline:
    job, record = generation.fallbacks.route.job, generation.record
    key = salted_hmac("russet.outline", job.cache_scope, algorithm="sha256").digest()
    opening = b"".join([*digests.system, msgspec.json.encode(chat.template_variables, order="sorted")])
    system, tools, *history = keyed(
        [opening, digests.tools, *digests.history[:MAX_MESSAGES]], key, size=DIGEST_BYTES
    )
    model = f"{job.model.version} {record.revision[:12]}"
    return Outline(model, record.worker, system, tools, array("I", history).tobytes(), boundaries)


def _turn_before(
    record: Request, turn: int | None, outline: Outline, unsaved: Sequence[Outcome]
) -> _Turn | None:
    """`turn` is None for a prompt that has no reply in it."""
    linked = [] if turn is None else list(islice(_latest("turn", turn, 1, unsaved), 1))
    if linked and outline.history.startswith(linked[0].outline.history):
        return linked[0]
    own = set(messages := outline.messages)

    def likeness(other: _Turn) -> tuple[int, int]:
        """Nothing, unless the two begin alike or most of the other's messages are still there."""
        if not (shared := len(own.intersection(theirs := other.outline.messages))):
            return 0, 0
        alike = _common_length(messages, theirs)
        if turn is None and shared == alike < min(len(messages), len(theirs)):
            return 0, 0  # Agents open every conversation with the same messages.
        return (shared, alike) if alike or 2 * shared > len(set(theirs)) else (0, 0)

    recent = _latest("user_id", record.user_id, RECENT_OUTLINES, unsaved)
    likest = max([*linked, *recent], key=likeness, default=None)
    return likest if likest and any(likeness(likest)) else None


def _latest(column: str, value: int | None, limit: int, unsaved: Sequence[Outcome]) -> Iterator[_Turn]:
    for record in (outcome.record for outcome in reversed(unsaved)):
        if getattr(record, column) == value and record.outline:
            yield _Turn(record.pk, _decode(record.outline))
    for id, outline in fetch(_LATEST.format(column), [value, limit]):
        yield _Turn(id, _decode(outline))


def _common_length(one: Sequence[int], other: Sequence[int]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))
