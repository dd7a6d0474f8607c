"""Names a prompt's prefixes without a tokenizer, so that a gateway can tell which worker holds how much.

A *mark* is a digest of everything up to one place in a prompt. These hold:

- Two prompts that begin alike have the same marks as far as they agree, on any gateway.
- Marks are keyed by the prefix scope and the model's version. So they confirm no guess at a text, and no
  prompt has a mark of another user's.
- Each byte is hashed once. Marks thin out as a prompt grows, so that a long one has only a few hundred.

Some templates put the tools before the system prompt and some after it, so each has marks of its own. Marks
only choose between workers. What a prompt really reuses is decided by its tokens.
"""

import hashlib
from array import array
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from inference.jobs import Chain, Chat, Document, Job, Message, Picture, RawPrompt
from inference.pictures import ASSUMED_TOKENS

TEXT_BYTES_PER_TOKEN = 4
MARK_BYTES = 7
BLOCK_BYTES = 1024  # Between two marks within a message, at least.
THINNING = 64  # Nor are marks closer than this fraction of all that comes before them.
RECENT_MESSAGES = 16  # These all get one, since the turn before ended among them.

FileT = TypeVar("FileT", Picture, Document)

_encode = msgspec.json.Encoder().encode


class Digests(NamedTuple):
    """Of each part of a chat on its own. They have no key, so they must not be stored or sent as they are."""

    system: list[bytes]  # The leading system messages.
    tools: bytes
    history: list[bytes]


def with_chain(job: Job, hint: object = None) -> tuple[Job, Digests | None]:
    """`hint` is the client's name for requests that belong together, if it has one."""
    if job.count_only or not job.prefix_scope or not isinstance(job.input, Chat | RawPrompt):
        return job, None
    walk, digests = _Walk(job.prefix_scope.key, job.model.version), None
    is_hinted = isinstance(hint, str) and bool(hint)
    affinity = walk.digest(ascii(hint).encode())
    try:
        if isinstance(job.input, Chat):
            digests = walk.read_chat(job.input)
        else:
            prompt = job.input.prompt
            for file in job.input.files:
                walk.read(_encode(file))
            walk.read(prompt.encode() if isinstance(prompt, str) else array("I", prompt).tobytes())
            if job.input.suffix:
                walk.read(job.input.suffix.encode())
    except (UnicodeError, RecursionError, OverflowError, msgspec.EncodeError):
        return job, None  # No model can read it, and the client will soon be told why.
    marks = sorted(walk.marks, key=walk.marks.__getitem__)
    if not is_hinted:
        affinity = next((mark for mark in marks if walk.marks[mark] > walk.opening), affinity)
    sizes = tuple(walk.marks[mark] for mark in marks)
    return replace(job, chain=Chain(tuple(marks), sizes, walk.opening, affinity, is_hinted)), digests


class _Walk:
    def __init__(self, key: bytes, label: str) -> None:
        self.marks: dict[int, int] = {}  # Each with the size of what it covers.
        self.opening = 0
        self._key, self._label = key, label
        self._state = hashlib.blake2b(label.encode(), key=key, digest_size=MARK_BYTES)
        self._size = self._due = 0

    def digest(self, ending: bytes) -> int:
        state = self._state.copy()
        state.update(ending)
        return int.from_bytes(state.digest())

    def read_chat(self, chat: Chat) -> Digests:
        messages = chat.messages
        first = next((index for index, each in enumerate(messages) if each.role != "system"), len(messages))
        system = [self._read_message(message, is_recent=False) for message in messages[:first]]
        # As the model sees them: in the order of their names, whichever may be called.
        listed = sorted((tool for tool in chat.tools if not tool.deferred), key=lambda tool: tool.name)
        apart = _Walk(self._key, f"{self._label} tools")
        tools = apart.read(_encode([(tool.name, tool.description, tool.parameters) for tool in listed]))
        if listed:
            self.marks |= apart.marks
            self._size += apart._size
            self._state.update(tools)
            self.marks[self.digest(b"")] = self._size
        self.opening, self._due = self._size, 0
        recent = len(messages) - RECENT_MESSAGES
        history = [self._read_message(messages[at], at >= recent) for at in range(first, len(messages))]
        return Digests(system, tools, history)

    def read(self, data: bytes, is_recent: bool = True) -> bytes:
        """Returns the digest of this part alone."""
        own, rest = hashlib.sha256(), memoryview(data)
        while len(rest) > (block := max(BLOCK_BYTES, self._size // THINNING)):
            own.update(rest[:block])
            rest, self._size = rest[block:], self._size + block
            self.marks[self.digest(own.digest())] = self._size
        own.update(rest)
        self._size += len(rest)
        self._state.update(digest := own.digest())
        if is_recent or self._size >= self._due:
            self.marks[int.from_bytes(self._state.digest())] = self._size
        if self._size >= self._due:
            self._due = self._size + self._size // THINNING
        return digest

    def _read_message(self, message: Message, is_recent: bool) -> bytes:
        if files := len(message.pictures) + len(message.documents):
            self._size += files * ASSUMED_TOKENS * TEXT_BYTES_PER_TOKEN  # Their bytes say little of that.
            pictures, documents = (
                tuple(map(_digested, message.pictures)),
                tuple(map(_digested, message.documents)),
            )
            message = replace(message, pictures=pictures, documents=documents)
        return self.read(_encode(message), is_recent)


def _digested(file: FileT) -> FileT:
    return replace(file, param="", data=hashlib.sha256(file.data).digest())
