"""What the dialects that embed and rerank share: truncation, and a reply that is never streamed."""

import struct
from typing import Annotated

from msgspec import Meta, Struct

from hosting.core.errors import ApiError, invalid
from hosting.dialects.foreign import refusals
from hosting.gateway.dialect import Writer
from inference.events import Output, Step
from inference.jobs import Sampling, Truncation

NO_SAMPLING = Sampling(seed=0)

# Other servers' fields that would change a vector or a score.
REFUSED = {
    **refusals("normalize use_activation", "The checkpoint decides that.", True),
    **refusals("embd_normalize", "The checkpoint decides that.", 2),
    **refusals("raw_scores", "Scores are from 0 to 1.", False),
    **refusals("output_dtype embedding_type embedding_types", "Vectors are floats.", "float", ["float"]),
    **refusals("embed_dtype", "Vectors are floats.", "float32"),
    **refusals("add_special_tokens", "Send token ids, with `own_token_ids`.", True),
    **refusals("task instruction", "Use `input_type`, or a reranker's `instruction`."),
    **refusals("late_chunking", "Each text is read by itself.", False),
    **refusals("truncation_side truncation_direction", 'Set `truncate` to "start".', "right", "Right"),
    **refusals("truncate_prompt_tokens", "Use `max_tokens_per_doc`.", -1),
    **refusals("max_tokens_per_query", "Shorten the query yourself.", 0),
    **refusals("rank_fields", "Join the fields of each document into one text.", ["text"]),
    **refusals("max_chunks_per_doc", "Split long documents before you send them.", 1),
}

Truncate = Annotated[
    bool | str, Meta(description="For a text that is too long: true or `end`, `start`, or false or `none`.")
]
_TRUNCATIONS: dict[bool | str, Truncation] = {
    True: "end",
    False: "none",
    "end": "end",
    "start": "start",
    "none": "none",
}


def truncation(given: bool | str | None, default: Truncation) -> Truncation:
    if given is None:
        return default
    if found := _TRUNCATIONS.get(given.strip().lower() if isinstance(given, str) else given):
        return found
    raise invalid("truncate", '`truncate` must be true, false, "end", "start" or "none".')


def floats(output: Output) -> tuple[float, ...]:
    return struct.unpack(f"<{len(output.values) // 4}f", output.values)


class WholeWriter(Writer):
    """Has no frames: `whole` is all of its reply."""

    def start(self) -> list[Struct]:
        return []

    def write(self, step: Step) -> list[Struct]:
        return []

    def keep_alive(self) -> list[Struct]:
        return []

    def end(self) -> list[Struct]:
        return []

    def fail(self, error: ApiError) -> list[Struct]:
        return []
