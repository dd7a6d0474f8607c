"""What becomes of a picture that cannot be shown to the model, and how many pictures a job may hold.

A client can change its last user turn, so a picture there is refused. Earlier turns and tools' results come
again with every later request, and refusing one would end the conversation for good. Such a picture becomes a
placeholder, and the record says why. A gateway applies this to what it can tell, and a runner to the rest.
"""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from inference.jobs import Chat, Document, Input, Message, Picture
from inference.problems import JobError

MAX_PICTURES = 100
MAX_BYTES = 20 * 2**20
MAX_PIXELS = 52_000_000  # A phone's largest photograph has 50 million.
MAX_TOTAL_PIXELS = 500_000_000
# Dropping a picture changes the prompt from there on, so many go at once, and seldom.
DROPPED_AT_ONCE = 25
MAX_NOTES = 8
ASSUMED_TOKENS = 1000  # Only a runner knows what a picture takes.

PLACEHOLDER = "[There is an image here, which you cannot see.]"

Part = str | Picture | Document

# Gives a sentence or two with the cause and a hint, or None for a picture that can be shown.
WhyNot = Callable[[Picture], str | None]


def pictures_of(given: Input) -> list[Picture]:
    return (
        [each for message in given.messages for each in message.pictures] if isinstance(given, Chat) else []
    )


def in_last_user_turn(chat: Chat) -> tuple[Picture, ...]:
    """Those that the client can still take back."""
    turn = next((each.pictures for each in reversed(chat.messages) if each.role == "user"), ())
    return tuple(each for each in turn if not each.is_fixed)


def text_only(model: str) -> str:
    return (
        f"The model {model!r} reads text only. Send text, or name a vision model: "
        "`GET /v1/models` gives each model's kind."
    )


def sift(chat: Chat, why_not: WhyNot) -> tuple[Chat, tuple[str, ...]]:
    """The chat with only the pictures that can be shown, and notes for the record. The newest go first."""
    required = set(map(id, in_last_user_turn(chat)))
    left_out: dict[int, str] = {}
    for picture in reversed(pictures_of(chat)):
        if reason := why_not(picture):
            if id(picture) in required:
                message = f"The picture at `{picture.param}` cannot be used. {reason}"
                raise JobError("invalid_request", message, picture.param)
            left_out[id(picture)] = f"A picture was replaced by a placeholder. {reason}"
    messages = tuple(_without(each, left_out) if each.pictures else each for each in chat.messages)
    return replace(chat, messages=messages), tuple(dict.fromkeys(left_out.values()))[:MAX_NOTES]


def too_many(chat: Chat) -> WhyNot:
    """The oldest give way, and those of the last user turn last of all."""
    required = set(map(id, in_last_user_turn(chat)))
    pictures = sorted(map(id, pictures_of(chat)), key=required.__contains__)
    excess = max(len(pictures) - MAX_PICTURES, 0)
    rounded = min(-(-excess // DROPPED_AT_ONCE) * DROPPED_AT_ONCE, len(pictures) - len(required))
    dropped = set(pictures[: max(excess, rounded)])
    reason = f"The request holds {len(pictures)} pictures, and the limit is {MAX_PICTURES}. Send fewer."
    return lambda picture: reason if id(picture) in dropped else None


def parts_of(message: Message) -> Iterator[Part]:
    """Its texts, pictures and files in their order, without empty texts."""
    attached: list[Picture | Document] = list(message.pictures)
    for earlier, document in enumerate(message.documents):
        attached.insert(document.after_pictures + earlier, document)
    done = 0
    for part in attached:
        if text := message.content[done : part.offset]:
            yield text
        yield part
        done = part.offset
    if text := message.content[done:]:
        yield text


def with_parts(message: Message, parts: Iterable[Part]) -> Message:
    """Texts that meet are parted by a line break. A template sets a picture apart in its own way."""
    texts: list[str] = []
    pictures: list[Picture] = []
    documents: list[Document] = []
    length, follows_text = 0, False
    for part in parts:
        if isinstance(part, str):
            texts.append("\n" + part if follows_text else part)
            length += len(texts[-1])
        elif isinstance(part, Picture):
            pictures.append(replace(part, offset=length))
        else:
            documents.append(replace(part, offset=length, after_pictures=len(pictures)))
        follows_text = isinstance(part, str)
    return replace(message, content="".join(texts), pictures=tuple(pictures), documents=tuple(documents))


def _without(message: Message, left_out: dict[int, str]) -> Message:
    return with_parts(message, [PLACEHOLDER if id(part) in left_out else part for part in parts_of(message)])
