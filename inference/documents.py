"""The bounds on files in messages, and what becomes of one that cannot be read.

A client can change the turn that it is sending, so a file there is refused. Everything earlier comes again
with every later request, and refusing it would end the conversation for good. Such a file becomes a
placeholder that names the cause, so that the model can tell its user, and the record says so too. A gateway
applies this to what it can tell, and a runner to the rest.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from inference.jobs import Chat, Document, Input, Message
from inference.pictures import MAX_NOTES, Part, parts_of, with_parts
from inference.problems import JobError

MAX_DOCUMENTS = 100
MAX_BYTES = 32 * 2**20
MAX_TOTAL_BYTES = 64 * 2**20
MAX_PAGES = 1000
MAX_SCANNED_PAGES = 50
MAX_CHARACTERS = 4_000_000
ASSUMED_TOKENS = 4000  # Only a runner knows what a PDF takes.


class BadDocument(Exception):
    """Says what is wrong with a file, and what to do about it."""


def documents_of(given: Input) -> list[Document]:
    messages = given.messages if isinstance(given, Chat) else ()
    return [each for message in messages for each in message.documents]


def being_sent(given: Input) -> list[Document]:
    """Those that the client can still take back: the user's, since the assistant's last whole turn."""
    if not isinstance(given, Chat):
        return []
    for message in reversed(given.messages[:-1] if given.continue_last_message else given.messages):
        if message.role != "system":
            return [each for each in message.documents if message.role == "user" and not each.is_fixed]
    return []


def label(document: Document) -> str:
    return f"file {document.name!r}" if document.name else "file"


def replace_each(chat: Chat, read: Callable[[Document], Sequence[Part]]) -> tuple[Chat, tuple[str, ...]]:
    """The chat with what `read` gives for each file, and notes for the record. The newest go first."""
    required = set(map(id, being_sent(chat)))
    parts: dict[int, Sequence[Part]] = {}
    notes: dict[str, None] = {}
    for document in reversed(documents_of(chat)):
        try:
            parts[id(document)] = read(document)
        except BadDocument as error:
            if id(document) in required:
                message = f"The file at `{document.param}` cannot be used. {error}"
                raise JobError("invalid_request", message, document.param) from None
            parts[id(document)] = [f"[There is a {label(document)} here, which you cannot read. {error}]"]
            notes[f"A file was replaced by a placeholder. {error}"] = None

    def replaced(message: Message) -> Message:
        return with_parts(message, [new for part in parts_of(message) for new in parts.get(id(part), [part])])

    messages = tuple(replaced(each) if each.documents else each for each in chat.messages)
    return replace(chat, messages=messages), tuple(notes)[:MAX_NOTES]
