"""Recognises the earlier turns of a conversation, so that a later one finds their prompt still cached.

A conversation is known by its caller and its first question. A system prompt may tell the time, so it is left
out. A turn is known by its latest reply too, which an agent's edits leave alone. Records hold both as keyed
digests, which any gateway can work out from a later turn's history, and which reveal no text.

Two things follow a conversation. An alias keeps it on one model. And it keeps its date, which some templates
print near the top of the prompt, where a change at midnight would have everything read again. A prompt with
made-up examples of replies has no earlier turn, and gets today's date however often it is sent.
"""

import hashlib
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import msgspec
from django.db import connection
from django.utils import timezone
from django.utils.crypto import salted_hmac

from hosting.core.sql import fetch
from inference.jobs import Chat, Input, Message, RawPrompt, Rerank

OPENING_LENGTH = 1024  # Of a raw prompt, which has no messages to tell its opening by.
# Past either of these, the right date is worth one cache miss.
LONGEST_PAUSE = timedelta(hours=36)
OLDEST_DATE = timedelta(days=7)

_LAST_MODEL = "SELECT model FROM records_request WHERE conversation = %s ORDER BY created_at DESC LIMIT 1"
_DATE_OF_TURN = """
    SELECT template_date FROM records_request WHERE turn = %s AND created_at > %s
    ORDER BY created_at DESC LIMIT 1
"""


class Turn(NamedTuple):
    date: date  # For its template.
    digest: int | None = None
    previous: int | None = None  # The digest of the turn before.


class Conversation:
    """Only a chat has turns. Other inputs have just an opening."""

    def __init__(self, scope: str, given: Input) -> None:
        self._scope, self._given = scope, given

    @cached_property
    def opening(self) -> bytes:
        """A digest that is the same for every turn. It has no key, so it must not be stored."""
        first: object = None
        match self._given:
            case Chat(messages):
                first = next((each.content for each in messages if each.role == "user"), None)
            case RawPrompt(prompt):
                first = prompt[:OPENING_LENGTH]
            case Rerank(query):
                first = query
        return hashlib.sha256(msgspec.json.encode((self._scope, first))).digest()

    def name_under(self, alias: str) -> str | None:
        """For the record of a chat that came through an alias."""
        return self._digest(16, alias).hex() if alias and isinstance(self._given, Chat) else None

    def last_model_under(self, alias: str) -> str | None:
        rows = fetch(_LAST_MODEL, [self.name_under(alias)]) if self._replies else None
        return rows[0][0] if rows else None

    def turn_on(self, model: str) -> Turn:
        """Of a chat. Only a later turn costs a query."""
        today, replies = timezone.localdate(), self._replies
        if not replies:
            return Turn(today, self._turn_after([], model))
        previous = self._turn_after(replies[:-1], model)
        since = connection.ops.adapt_datetimefield_value(timezone.now() - LONGEST_PAUSE)
        kept = [day for (day,) in fetch(_DATE_OF_TURN, [previous, since]) if day >= today - OLDEST_DATE]
        return Turn(min([today, *kept]), self._turn_after(replies, model), previous)

    @cached_property
    def _replies(self) -> list[Message]:
        """The last of each run of the assistant's messages."""
        if not isinstance(chat := self._given, Chat):
            return []
        history = chat.messages[:-1] if chat.continue_last_message else chat.messages
        pairs = pairwise([*history, Message("user")])
        return [each for each, following in pairs if each.role == "assistant" != following.role]

    @cached_property
    def _key(self) -> bytes:
        return salted_hmac("russet.conversation", self.opening, algorithm="sha256").digest()

    def _turn_after(self, replies: list[Message], model: str) -> int:
        latest = [(reply.content, [call.id for call in reply.tool_calls]) for reply in replies[-1:]]
        return int.from_bytes(self._digest(8, model, len(replies), latest), signed=True)

    def _digest(self, size: int, *parts: object) -> bytes:
        return hashlib.blake2b(msgspec.json.encode(parts), key=self._key, digest_size=size).digest()
