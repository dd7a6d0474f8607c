"""Guesses at token counts, for where there is no tokenizer."""

import msgspec
from msgspec.structs import replace

from inference import documents, pictures
from inference.jobs import Chat, Embed, Input, RawPrompt, Rerank, Transcribe

BYTES_PER_TOKEN = 4
# As in the largest of files, so that none is refused on a guess. The runner then reports the true count.
AUDIO_BYTES_PER_TOKEN = 4000


def likely_prompt_tokens(given: Input, context: int | None = None) -> int:
    if isinstance(given, Transcribe):
        return len(given.audio) // AUDIO_BYTES_PER_TOKEN
    texts = len(given.texts) if isinstance(given, Embed | Rerank) else 1
    tokens = _size(given) // BYTES_PER_TOKEN
    return min(tokens, texts * context) if context else tokens


def _size(given: Input) -> int:
    """In bytes of text. What may be long is not measured as JSON, which would look at each character."""
    size = 0
    match given:
        case Chat(messages):
            bare = list(messages)
            for at, each in enumerate(messages):
                if each.pictures or each.documents:
                    size += BYTES_PER_TOKEN * pictures.ASSUMED_TOKENS * len(each.pictures)
                    size += BYTES_PER_TOKEN * documents.ASSUMED_TOKENS * len(each.documents)
                    bare[at] = replace(each, pictures=(), documents=())
            size, given = size + len(msgspec.msgpack.encode(bare)), replace(given, messages=())
        case RawPrompt(str(prompt)):
            size, given = len(msgspec.msgpack.encode(prompt)), replace(given, prompt="")
        case Rerank(query, texts):  # The query is read again with each document.
            size = (len(texts) - 1) * len(query.encode())
    return size + len(msgspec.json.encode(given))
