"""Guesses at token counts, for a gateway, which has no tokenizer."""

import msgspec

from inference.jobs import Chat, Embed, Input, Rerank
from inference.pictures import ASSUMED_TOKENS, pictures_of

BYTES_PER_TOKEN = 4


def likely_prompt_tokens(given: Input, context: int | None = None) -> int:
    pictures = len(pictures_of(given))
    if pictures and isinstance(given, Chat):
        messages = tuple(msgspec.structs.replace(message, pictures=()) for message in given.messages)
        given = msgspec.structs.replace(given, messages=messages)
    tokens = len(msgspec.json.encode(given)) // BYTES_PER_TOKEN + ASSUMED_TOKENS * pictures
    texts = len(given.texts) if isinstance(given, Embed | Rerank) else 1
    if isinstance(given, Rerank):  # The query is read again with each document.
        tokens += (texts - 1) * len(given.query.encode()) // BYTES_PER_TOKEN
    return min(tokens, texts * context) if context else tokens
