"""Gives each turn of a conversation the date that the turn before it had.

Some templates print the date near the top of the prompt, where a change at midnight would have everything
read again. So a chat's record holds its date and a digest that names its turn, and the next turn, on any
gateway, works out that digest from its own history. It covers only the first question and the latest reply,
which an agent's edits leave alone. It is keyed, so it reveals no text.

A prompt with made-up examples of replies has no earlier turn, and gets today's date however often it is sent.
"""

import hashlib
import itertools
from datetime import timedelta
from typing import NamedTuple

import msgspec
from django.db import connection
from django.utils import timezone

from hosting.core.sql import fetch
from inference.jobs import Chat, Job, Message

# Past either of these, the right date is worth one cache miss.
LONGEST_PAUSE = timedelta(hours=36)
OLDEST_DATE = timedelta(days=7)

_DATE_OF_TURN = """
    SELECT template_date FROM records_request WHERE turn = %s AND created_at > %s
    ORDER BY created_at DESC LIMIT 1
"""


class Place(NamedTuple):
    job: Job  # With its conversation's date.
    turn: int | None = None
    previous_turn: int | None = None


def place_in_conversation(job: Job) -> Place:
    """Only a later turn costs a query."""
    if not isinstance(chat := job.input, Chat) or job.count_only:
        return Place(job)
    history = chat.messages[:-1] if chat.continue_last_message else chat.messages
    question = next((message.content for message in history if message.role == "user"), "")
    runs = itertools.groupby(history, lambda message: message.role)
    replies = [list(run)[-1] for role, run in runs if role == "assistant"]
    previous = _digest(job, question, replies[:-1]) if replies else None
    if replies:
        since = connection.ops.adapt_datetimefield_value(timezone.now() - LONGEST_PAUSE)
        for (date,) in fetch(_DATE_OF_TURN, [previous, since]):
            if job.date - OLDEST_DATE <= date < job.date:
                job = msgspec.structs.replace(job, date=date)
    return Place(job, _digest(job, question, replies), previous)


def _digest(job: Job, question: str, replies: list[Message]) -> int:
    assert job.prefix_scope
    latest = [(reply.content, [call.id for call in reply.tool_calls]) for reply in replies[-1:]]
    named = repr([job.cache_scope, question, len(replies), latest]).encode()
    digest = hashlib.blake2b(named, key=job.prefix_scope.key, digest_size=8)
    return int.from_bytes(digest.digest(), signed=True)
