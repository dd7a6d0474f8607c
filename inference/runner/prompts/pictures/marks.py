"""Carries pictures through a template and a tokenizer that know only text.

A mark takes each picture's place in its message, and stays with that text however the history is reshaped.
The template is given a picture for each mark, and what it writes becomes one image token. Last, each of those
grows into all the tokens of its picture. No client can type either the mark or the token.
"""

from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from inference import pictures
from inference.checkpoints import SourceError
from inference.jobs import Chat, Job, Message, ModelSpec, Picture
from inference.kinds import kind_of
from inference.problems import JobError
from inference.runner.prompts.pictures.layout import PictureLayout
from inference.runner.prompts.templates.template import Json, Template, TemplateRefusal
from inference.runner.prompts.tokens.guard import SEPARATOR

if TYPE_CHECKING:
    from inference.runner.prompts.pictures.processor import Processor

_MARK = str(3 * int(SEPARATOR))


class Shown(NamedTuple):
    """A picture that the model will see."""

    picture: Picture
    digest: bytes
    layout: PictureLayout
    start: int = 0  # Among the prompt's tokens.

    @property
    def end(self) -> int:
        return self.start + len(self.layout.tokens)


class Marked(NamedTuple):
    """A chat whose pictures have been replaced by marks, or by a note if they cannot be shown."""

    chat: Chat
    shown: list[Shown]
    notes: tuple[str, ...]


class Pictures:
    """Every model has one. Without a `processor` it shows nothing, and says why."""

    def __init__(self, folder: Path, spec: ModelSpec, template: Template) -> None:
        self.processor: Processor | None = None
        self._shown_as: str | None = None
        if kind_of(folder, spec) != "vision":
            return
        from inference.runner.prompts.pictures import processor

        self._shown_as = _shown_as(template)
        try:
            self.processor = processor.Processor(folder, self._shown_as, trusted=spec.trust_remote_code)
        except Exception as error:
            raise cannot_see("Its processor (preprocessor_config.json)", error) from error

    def mark(self, job: Job, chat: Chat, limit: int) -> Marked:
        if not pictures.pictures_of(chat):
            return Marked(chat, [], ())
        shown: list[Shown] = []
        pixels = tokens = 0

        def why_not(picture: Picture) -> str | None:
            nonlocal pixels, tokens
            if not self.processor:
                return pictures.text_only(job.model.name)
            if isinstance(count := self.processor.pixels_in(picture), str):
                return count
            if (pixels := pixels + count) > pictures.MAX_TOTAL_PIXELS:
                return f"The request's pictures pass {pictures.MAX_TOTAL_PIXELS:,} pixels. Scale them down."
            if isinstance(found := self.processor.examine(picture, job.cache_scope), str):
                return found
            shown.append(Shown(picture, *found))
            if (tokens := tokens + len(found.layout.tokens)) >= limit and not job.count_only:
                raise JobError.context_overflow(tokens * len(pictures.pictures_of(chat)) // len(shown), limit)
            return None

        kept, notes = pictures.sift(chat, why_not)
        return Marked(replace(kept, messages=tuple(map(_marked, kept.messages))), shown[::-1], notes)

    def with_parts(self, message: Json) -> Json:
        """A message with marks, as the template takes it. Few take parts from anyone but the user."""
        return _in_parts(message) if self._shown_as and message["role"] == "user" else message

    def with_image_tokens(self, text: str) -> str:
        """The rendered text, with one image token for each picture or mark."""
        assert self.processor
        return text.replace(self.processor.shown_as, _MARK).replace(_MARK, self.processor.stand_in)

    def expand(
        self, tokens: list[int], boundaries: tuple[int, ...], shown: list[Shown]
    ) -> tuple[list[int], tuple[int, ...], list[Shown]]:
        """The same three, with each picture's tokens in their place."""
        assert self.processor
        places = [place for place, token in enumerate(tokens) if token == self.processor.image_token]
        if len(places) != len(shown) or places[-1] == len(tokens) - 1:
            message = f"The model's template cannot show all {len(shown)} pictures. Send them as the user."
            raise JobError("invalid_request", message, "messages")
        growth = [0, *accumulate(len(each.layout.tokens) - 1 for each in shown)]
        placed = [each._replace(start=at + by) for each, at, by in zip(shown, places, growth, strict=False)]
        expanded = tokens.copy()
        for each, place in zip(reversed(shown), reversed(places), strict=True):
            expanded[place : place + 1] = each.layout.tokens
        moved = {each + growth[sum(place < each for place in places)] for each in boundaries}
        # Another question about the same pictures parts from this prompt after them.
        return expanded, tuple(sorted({*moved, placed[-1].end})), placed


def cannot_see(part: str, error: Exception) -> SourceError:
    cause = " ".join(str(error).split())[:250].rstrip(".")
    return SourceError(f"{part} cannot be used: {cause}. To serve it without pictures, state --kind text.")


def _marked(message: Message) -> Message:
    parts = (part if isinstance(part, str) else _MARK for part in pictures.parts_of(message))
    return replace(message, content="".join(parts), pictures=())


def _in_parts(message: Json) -> Json:
    content = message["content"]
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    if _MARK not in text:
        return message
    parts: list[Json] = []
    for piece in text.split(_MARK):
        parts += [{"type": "text", "text": piece}] * bool(piece) + [{"type": "image"}]
    return message | {"content": parts[:-1]}


def _shown_as(template: Template) -> str | None:
    """What the template writes for a picture between two texts. None if it drops, moves or dumps it."""
    asked = _in_parts({"role": "user", "content": f"Qleft{_MARK}Qright"})
    try:
        text = template.render([asked], None)
    except TemplateRefusal:
        return None
    between, found, _ = text.partition("Qleft")[2].partition("Qright")
    return between.strip() or None if found and "type" not in between else None
