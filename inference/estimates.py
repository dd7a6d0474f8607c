"""Guesses at token counts, for a gateway, which has no tokenizer."""

import msgspec

from inference import documents
from inference.jobs import Chat, Embed, Input, Rerank, Transcribe
from inference.pictures import ASSUMED_TOKENS, pictures_of

BYTES_PER_TOKEN = 4
# As in the largest of files, so that none is refused on a guess. The runner then reports the true count.
AUDIO_BYTES_PER_TOKEN = 4000


def likely_prompt_tokens(given: Input, context: int | None = None) -> int:
    if isinstance(given, Transcribe):
        return len(given.audio) // AUDIO_BYTES_PER_TOKEN
    pictures, pdfs = len(pictures_of(given)), len(documents.documents_of(given))
    if (pictures or pdfs) and isinstance(given, Chat):
        messages = tuple(
            msgspec.structs.replace(message, pictures=(), documents=()) for message in given.messages
        )
        given = msgspec.structs.replace(given, messages=messages)
    tokens = len(msgspec.json.encode(given)) // BYTES_PER_TOKEN + ASSUMED_TOKENS * pictures
    tokens += documents.ASSUMED_TOKENS * pdfs
    texts = len(given.texts) if isinstance(given, Embed | Rerank) else 1
    if isinstance(given, Rerank):  # The query is read again with each document.
        tokens += (texts - 1) * len(given.query.encode()) // BYTES_PER_TOKEN
    return min(tokens, texts * context) if context else tokens
