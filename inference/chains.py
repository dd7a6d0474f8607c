"""Names a prompt's prefixes without a tokenizer, so that a gateway can tell which worker holds how much.

A *mark* is a digest of everything up to one place in a prompt. These hold:

- Two prompts that begin alike have the same marks as far as they agree, on any gateway.
- Marks are keyed by the prefix scope and the model's version. So they confirm no guess at a text, and no
  prompt has a mark of another user's.
- Each byte is hashed once, however many models a request may go to: the key is applied only to the digests.
- Marks thin out as a prompt grows, so that a long one has only a few hundred.

Some templates put the tools before the system prompt and some after it, so each has marks of its own. Marks
only choose between workers. What a prompt really reuses is decided by its tokens.
"""

import hashlib
from array import array
from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from inference.estimates import BYTES_PER_TOKEN
from inference.jobs import Chain, Chat, Document, Job, Message, Picture, RawPrompt
from inference.pictures import ASSUMED_TOKENS

MARK_BYTES = 7
BLOCK_BYTES = 1024  # Between two marks within a message, at least.
THINNING = 64  # Nor are marks closer than this fraction of all that comes before them.
RECENT_MESSAGES = 16  # These all get one, since the turn before ended among them.

FileT = TypeVar("FileT", Picture, Document)

_pack = msgspec.msgpack.encode  # It copies a text, where JSON would look at each character.


class Digests:
    """Of a prompt's prefixes and parts. They have no key, so they must not be stored or sent as they are."""

    def __init__(self, label: bytes = b"") -> None:
        self.prefixes: dict[bytes, int] = {}  # Each with the size of what it covers.
        self.opening = 0  # The size of the system prompt and the tools.
        # Of each part of a chat on its own.
        self.system: list[bytes] = []  # The leading system messages.
        self.tools = b""
        self.history: list[bytes] = []
        self._whole = hashlib.sha256(label)  # Takes in the digest of each part.
        self._size = self._due = 0

    def read_raw(self, raw: RawPrompt) -> None:
        for file in raw.files:
            self._read(_pack(file))
        self._read(raw.prompt.encode() if isinstance(raw.prompt, str) else array("I", raw.prompt).tobytes())
        if raw.suffix:
            self._read(raw.suffix.encode())

    def read_chat(self, chat: Chat) -> None:
        messages = chat.messages
        first = next((index for index, each in enumerate(messages) if each.role != "system"), len(messages))
        self.system = [self._read_message(message, False) for message in messages[:first]]
        # As the model sees them: in the order of their names, whichever may be called.
        listed = sorted((tool for tool in chat.tools if not tool.deferred), key=lambda tool: tool.name)
        if listed:
            apart = Digests(b"tools")
            self.tools = apart._read(
                msgspec.json.encode([(x.name, x.description, x.parameters) for x in listed])
            )
            self.prefixes |= apart.prefixes
            self._size += apart._size
            self._whole.update(self.tools)
            self.prefixes[self._whole.digest()] = self._size
        self.opening, self._due = self._size, 0
        recent = len(messages) - RECENT_MESSAGES
        self.history = [self._read_message(messages[at], at >= recent) for at in range(first, len(messages))]

    def _read_message(self, message: Message, is_recent: bool) -> bytes:
        if message.pictures or message.documents:
            pictures, documents = (
                tuple(map(_digested, message.pictures)),
                tuple(map(_digested, message.documents)),
            )
            # Their bytes say little of their tokens.
            self._size += (len(pictures) + len(documents)) * ASSUMED_TOKENS * BYTES_PER_TOKEN
            message = replace(message, pictures=pictures, documents=documents)
        return self._read(_pack(message), is_recent)

    def _read(self, data: bytes, is_recent: bool = True) -> bytes:
        """Returns the digest of this part alone."""
        own, done, size = hashlib.sha256(), 0, self._size
        while len(data) - done > (block := max(BLOCK_BYTES, size // THINNING)):
            own.update(data[done : done + block])
            done, size = done + block, size + block
            self.prefixes[self._whole.digest() + own.digest()] = size
        own.update(data[done:])
        self._size = size = size + len(data) - done
        self._whole.update(digest := own.digest())
        if is_recent or size >= self._due:
            self.prefixes[self._whole.digest()] = size
        if size >= self._due:
            self._due = size + size // THINNING
        return digest


def digests_of(job: Job) -> Digests | None:
    """None for a job that leaves nothing in the prefix cache."""
    if job.count_only or not job.prefix_scope or not isinstance(job.input, Chat | RawPrompt):
        return None
    digests = Digests()
    try:
        digests.read_chat(job.input) if isinstance(job.input, Chat) else digests.read_raw(job.input)
    except (UnicodeError, RecursionError, OverflowError, msgspec.EncodeError):
        return None  # No model can read it, and the client will soon be told why.
    return digests


def with_chain(job: Job, digests: Digests | None, hint: object = None) -> Job:
    """`hint` is the client's name for requests that belong together, if it has one."""
    if not (digests and job.prefix_scope):
        return job
    is_hinted = isinstance(hint, str) and bool(hint)
    prefixes = sorted(digests.prefixes, key=digests.prefixes.__getitem__)
    sizes = tuple(map(digests.prefixes.__getitem__, prefixes))
    affinity, *marks = keyed([ascii(hint).encode(), *prefixes], job.prefix_scope.key, job.model.version)
    if not is_hinted:
        affinity = next(
            (mark for mark, size in zip(marks, sizes, strict=True) if size > digests.opening), affinity
        )
    return replace(job, chain=Chain(tuple(marks), sizes, digests.opening, affinity, is_hinted))


def keyed(digests: Iterable[bytes], key: bytes, label: str = "", size: int = MARK_BYTES) -> list[int]:
    """A number of `size` bytes for each digest, which tells nothing to anybody without the key."""
    start, numbers = hashlib.blake2s(label.encode(), key=key, digest_size=size), []
    for digest in digests:
        state = start.copy()
        state.update(digest)
        numbers.append(int.from_bytes(state.digest()))
    return numbers


def _digested(file: FileT) -> FileT:
    return replace(file, param="", data=hashlib.sha256(file.data).digest())
