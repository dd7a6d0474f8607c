"""Puts each PDF's pages into a chat: their text and, for a vision model, pictures of some.

- What a file becomes depends only on its bytes and the model, so every turn of a conversation shares the
  prefix of the one before.
- A file is read once, in the sandbox. What came of it, also a refusal, is remembered in memory, for its
  cache scope alone, until the room is needed or anybody's cache is ended.
"""

import hashlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from inference import documents, pictures
from inference.documents import BadDocument
from inference.estimates import BYTES_PER_TOKEN
from inference.jobs import Chat, Document, Job, Picture
from inference.pictures import Part
from inference.problems import JobError
from inference.runner import sandbox
from inference.runner.sandbox.pdf import Page, read_pdf

PromptT = TypeVar("PromptT")

FILE_SECONDS = 12  # Of processor time.
FILE_CLOCK_SECONDS = 30
JOB_CLOCK_SECONDS = 30  # After this long, a job's further files wait for its conversation's next turn.
REMEMBERED_BYTES = 128 * 2**20
# A figure's picture is an extra, so it must not be what fills the context.
MAX_FIGURES, CONTEXT_PER_FIGURE = 20, 4096

_SCAN = (
    "It is a scan: its pages are pictures, with no text. The model {!r} reads text only. "
    "Name a vision model, or add text to the PDF with OCR."
)
_TOO_LARGE = "It alone is longer than the model's context. Send it in parts."
_UNSHOWN = "Pages of a PDF that are scans were not shown to the model."


class Pdfs:
    """Safe to use from several threads at once."""

    def __init__(self, *, sees: bool) -> None:
        self._sees = sees
        self._lock = threading.Lock()
        self._read: OrderedDict[tuple[str, bytes], list[Page] | str] = OrderedDict()
        self._bytes = 0

    def forget(self) -> None:
        with self._lock:
            self._read.clear()
            self._bytes = 0

    def prepare(
        self, job: Job, chat: Chat, limit: int, prepare: Callable[[Chat, tuple[str, ...]], PromptT]
    ) -> PromptT:
        """What `prepare` makes of the chat with its pages, and of the notes for the record."""
        if not documents.documents_of(chat):
            return prepare(chat, ())
        deadline = time.monotonic() + JOB_CLOCK_SECONDS
        read: dict[int, list[Part]] = {}
        too_large: set[int] = set()
        unshown: dict[str, None] = {}

        def parts(document: Document) -> Sequence[Part]:
            if id(document) in too_large:
                raise BadDocument(_TOO_LARGE)
            pages = self._pages(document, job.cache_scope, limit, deadline)
            if any(page.is_scan and not page.picture for page in pages):
                if not self._sees and all(page.is_scan or not page.text for page in pages):
                    raise BadDocument(_SCAN.format(job.model.name))
                unshown[_UNSHOWN] = None
            read[id(document)] = list(_parts(document, pages))
            return read[id(document)]

        def attempt() -> tuple[Chat, tuple[str, ...]]:
            paged, notes = documents.replace_each(chat, parts)
            paged, surplus = pictures.sift(paged, pictures.too_many(paged))
            return paged, (*notes, *surplus, *unshown)

        paged, notes = attempt()
        try:
            return prepare(paged, notes)
        except JobError as error:
            if not (overflow := error.problem.overflow):
                raise
            # An agent answers an overflow by compacting its history, for which the history must fit. So an
            # earlier file that could never fit gives way. Its tokens are taken to be its share of the prompt.
            whole = sum(_size(pictures.parts_of(message)) for message in paged.messages)
            whole += sum(len(tool.description) + len(str(tool.parameters)) for tool in chat.tools)
            too_large |= {
                key for key, own in read.items() if _size(own) * overflow.prompt_tokens >= limit * whole
            }
            too_large -= set(map(id, documents.being_sent(chat)))
            if not too_large:
                raise
        return prepare(*attempt())

    def _pages(self, document: Document, scope: str, limit: int, deadline: float) -> list[Page]:
        key = scope, hashlib.sha256(document.data).digest()
        with self._lock:
            if (found := self._read.get(key)) is not None:
                self._read.move_to_end(key)
        if found is None:
            if time.monotonic() > deadline:
                raise BadDocument(f"The request's files take over {JOB_CLOCK_SECONDS} s to read. Send fewer.")
            self._remember(key, found := self._extract(document.data, limit))
        if isinstance(found, str):
            raise BadDocument(found)
        return found

    def _extract(self, data: bytes, limit: int) -> list[Page] | str:
        """The pages, or a refusal that would be the same every time."""
        figures = min(limit // CONTEXT_PER_FIGURE + 1, MAX_FIGURES) if self._sees else None
        try:
            return sandbox.CpuBudget(FILE_SECONDS, own_clock=FILE_CLOCK_SECONDS).run(read_pdf, data, figures)
        except BadDocument as error:
            return str(error)
        except sandbox.Exhausted as error:
            reason = f"Reading it takes {error}. Send fewer pages, or print it to a new PDF."
            if error.would_recur:
                return reason
            raise BadDocument(reason) from None

    def _remember(self, key: tuple[str, bytes], found: list[Page] | str) -> None:
        with self._lock:
            if key not in self._read:
                self._read[key] = found
                self._bytes += _held_bytes(found)
            while self._bytes > REMEMBERED_BYTES:
                self._bytes -= _held_bytes(self._read.popitem(last=False)[1])


def _parts(document: Document, pages: list[Page]) -> Iterator[Part]:
    label = documents.label(document)
    yield f"[Start of the {label}, a PDF]"
    for number, page in enumerate(pages, 1):
        unshown = " is a picture, which you cannot see" if page.is_scan and not page.picture else ""
        yield f"[Page {number} of {len(pages)}{unshown}]"
        if page.text:
            yield page.text
        if page.picture:
            yield Picture(document.param, page.picture, is_fixed=document.is_fixed)
    yield f"[End of the {label}]"


def _size(parts: Iterable[Part]) -> int:
    picture = BYTES_PER_TOKEN * pictures.ASSUMED_TOKENS
    return sum(len(part.encode()) if isinstance(part, str) else picture for part in parts)


def _held_bytes(found: list[Page] | str) -> int:
    """Roughly, and never nothing."""
    pages = () if isinstance(found, str) else found
    return 1024 + sum(256 + 2 * len(page.text) + len(page.picture) for page in pages)
