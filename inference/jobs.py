"""The one kind of work that a host takes, whichever API asked for it."""

import datetime
import hashlib
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from inference.problems import JobError

JsonSchema = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]
Split = Literal["pipeline", "tensor"]

# As a model's tool format: give it the tools in a plain instruction, whatever its template offers.
PLAIN_FORMAT = "plain"
# As a model's draft: use none, not even a head that its checkpoint carries.
NO_DRAFT = "off"
# A job fails once it has been blamed for this many deaths of a runner.
MAX_CRASHES = 4


class ModelSpec(Struct, frozen=True, omit_defaults=True):
    """All that a host needs to load a model. It travels with each job, so workers need no database."""

    name: str
    source: str  # A hub id with its @COMMIT, if that is known, or an absolute path to a folder.
    trust_remote_code: bool = False
    tool_format: str | None = None  # None: detect it.
    adapter: str | None = None  # A LoRA adapter, named as `source` is.
    chat_template: str | None = None
    context_limit: int | None = None
    kv_bits: int | None = None  # 8 or 4. None: unquantized.
    # A draft network, named as `source` is, or NO_DRAFT. With None, any head that the checkpoint carries.
    draft: str | None = None
    # What an admin has stated, for a checkpoint whose files do not: one of `kinds.Kind`, and of `POOLINGS`.
    kind: str | None = None
    pooling: str | None = None
    edition: int = 0  # Rises when an admin says that a folder's files are new, which makes another version.
    split: Split | None = None
    group: tuple[str, ...] = ()  # The workers that serve a split model together. The first leads.

    @property
    def version(self) -> str:
        """Differs whenever the spec does. Two versions of one model can run side by side."""
        return _version_of(self)

    @property
    def sources(self) -> list[str]:
        return [each for each in (self.source, self.adapter, self.draft) if each and each != NO_DRAFT]

    @property
    def folders(self) -> list[str]:
        return [each for each in self.sources if each.startswith("/")]


@lru_cache(maxsize=1024)
def _version_of(spec: ModelSpec) -> str:
    return hashlib.sha256(msgspec.json.encode(spec)).hexdigest()[:12]


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # JSON as the client sent it, so possibly cut short or invalid.


class Picture(Struct, frozen=True, omit_defaults=True):
    param: str  # Its place in the request, for errors.
    data: bytes = b""  # The file as the client sent it.
    low_detail: bool = False
    offset: int = 0  # It stands before this character of its message's content.
    fault: str = ""  # Why there is no data. Such a picture never leaves the gateway.
    is_fixed: bool = False  # An agent put it in a user's turn, and cannot take it back.


class Document(Struct, frozen=True, omit_defaults=True):
    """A file in a message. Those that leave the gateway are PDFs, with their data."""

    param: str  # Its place in the request, for errors.
    name: str = ""
    data: bytes = b""
    file_id: str = ""  # An upload, whose data admission has yet to fetch.
    fault: str = ""  # Why there is no data.
    claims_pdf: bool = False  # By its media type.
    is_fixed: bool = False  # An agent put it in a user's turn, and cannot take it back.
    offset: int = 0  # It stands before this character of its message's content,
    after_pictures: int = 0  # and after this many of its pictures.


class Message(Struct, frozen=True, omit_defaults=True):
    role: Role
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
    pictures: tuple[Picture, ...] = ()
    documents: tuple[Document, ...] = ()

    @property
    def is_reminder(self) -> bool:
        """Whether it holds only what an agent's own program says, with nothing of the user's around that."""
        *blocks, rest = (part.lstrip() for part in self.content.split("</system-reminder>"))
        return bool(blocks) and not rest and all(each.startswith("<system-reminder>") for each in blocks)


class TextGrammar(Struct, frozen=True):
    syntax: Literal["lark", "regex"]
    definition: str


class Tool(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str = ""
    parameters: JsonSchema = {}
    strict: bool = False
    deferred: bool = False  # It may be called, but is not listed at the top: the history describes it.
    withheld: bool = False  # It may not be called now, but is still listed, which keeps the prompt as it was.
    grammar: TextGrammar | None = None  # For a custom tool: what its one parameter, a string, must follow.


class Chat(Struct, frozen=True, omit_defaults=True, tag="chat"):
    """A conversation, to be rendered by the model's template and parsed in the model's format."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    required_tool: str | None = None  # Narrows "required" to one call of this tool.
    parallel_tool_calls: bool = True
    response_schema: JsonSchema | None = None
    template_variables: dict[str, Any] = {}
    continue_last_message: bool = False  # The reply carries on the final assistant message.
    strict_response: bool | None = None  # As the client said. If False, what cannot be enforced is noted.
    thinking_budget: int | None = None  # Tokens of reasoning, after which it is closed for the model.
    generation_prompt: bool = True  # False: without the opening of the assistant's turn.


class RawPrompt(Struct, frozen=True, omit_defaults=True, tag="raw"):
    """Texts or token ids to continue as they are: no template, and the output is all content."""

    prompt: str | tuple[int, ...]
    suffix: str | None = (
        None  # Even if empty, it asks for the middle, of a model with fill-in-the-middle tokens.
    )
    special_tokens: bool = True  # False, when tokenizing: without those that the tokenizer adds, such as BOS.
    files: tuple[tuple[str, str], ...] = ()  # With a suffix: the names and texts of others, shown first.
    response_schema: JsonSchema | None = None


Truncation = Literal["none", "start", "end"]  # Which part of a text is cut off, if it is too long.


class Embed(Struct, frozen=True, omit_defaults=True, tag="embed"):
    """Texts or token ids, each to be turned into a vector."""

    texts: tuple[str | tuple[int, ...], ...]
    dimensions: int | None = None
    input_type: str | None = None  # Names the checkpoint's prompt for the texts, such as "query".
    truncate: Truncation = "none"
    truncate_to: int | None = None  # Tokens, if fewer than the model's context.
    own_token_ids: bool = False  # The client says that any ids are this model's, though they may not look it.


class Rerank(Struct, frozen=True, omit_defaults=True, tag="rerank"):
    """Texts, each to be scored against the query."""

    query: str
    texts: tuple[str, ...]
    instruction: str | None = None
    truncate: Truncation = "none"
    truncate_to: int | None = None  # Tokens of each text, without the query's.


class Transcribe(Struct, frozen=True, omit_defaults=True, tag="transcribe"):
    """A recording, to be turned into text."""

    audio: bytes  # The file as the client sent it.
    language: str = ""  # As the client named it. Empty: the model is to tell.
    prompt: str = ""
    words: bool = False  # Find each word's times too.


Input = Chat | RawPrompt | Embed | Rerank | Transcribe


class Sampling(Struct, frozen=True, omit_defaults=True):
    """None leaves a value to the checkpoint's generation config."""

    seed: int  # Always set, from 0 to 2**64 - 1, so that a replayed reply draws the same tokens.
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None  # 0 switches it off.
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: dict[int, float] = {}
    min_tokens: int = 0  # Until then, neither EOS nor a stop string ends the reply.
    ignore_eos: bool = False  # EOS is never drawn.
    is_seeded: bool = False  # The client chose the seed, so an outside model is told it too.


class Progress(Struct, frozen=True):
    """What the client already has of one choice."""

    tokens: tuple[int, ...]
    finished: bool


class PrefixScope(Struct, frozen=True, array_like=True):
    """Within which cached prefixes are shared. Its key encrypts them on disk, and no host stores it."""

    holder: str  # Names the cache of a user, a service key or a team. All of its scopes end together.
    key: bytes = b""  # With none, the prefixes stay in memory.

    def __repr__(self) -> str:
        return f"PrefixScope({self.holder!r})"


class Chain(Struct, frozen=True, array_like=True):
    """The marks of a prompt's prefixes, shortest first. See inference/chains.py."""

    marks: tuple[int, ...]
    sizes: tuple[int, ...]  # The bytes that each covers.
    opening: int  # Those of the system prompt and the tools.
    affinity: int  # The same for every turn of a conversation.
    is_hinted: bool = False  # The client has said which requests belong together.


class Job(Struct, frozen=True, omit_defaults=True, kw_only=True, tag="job"):
    id: str
    owner: str  # Waiting work is shared fairly between owners.
    cache_scope: str  # The user, service key or subject to whom all but the prefix cache is private.
    model: ModelSpec
    input: Input
    sampling: Sampling
    date: datetime.date  # "Today", for templates that print it.
    max_tokens: int | None = None  # None, or more than fits: what the context leaves. 0: only score.
    stop: tuple[str, ...] = ()
    choices: int = 1
    top_logprobs: int | None = None  # None: no log probabilities; 0: the chosen token's alone.
    prefix_scope: PrefixScope | None = None  # None: the same as `cache_scope`, and in memory only.
    chain: Chain | None = None
    lender: str = ""  # A worker that may hold more of the prompt than the one to which this is sent.
    count_only: bool = False  # Report the prompt's length and generate nothing.
    echo: bool = False  # Report the prompt's tokens too and, with `top_logprobs`, their log probabilities.
    prediction: str = ""  # Text that the reply is likely to resemble. It changes only the speed.
    flex: bool = False  # It runs on what other jobs leave, and is paused for them.
    workers: tuple[str, ...] = ()  # The only hosts that may run it. Empty: any.
    revision: str | None = None  # A runner whose checkpoint has another revision must decline.

    # A reply that has lost its runner is dispatched again with these.
    attempt: int = 1
    delivered: tuple[Progress, ...] = ()  # One for each choice, or none.
    answered: tuple[int, ...] = ()  # The texts whose outputs have been delivered, by index.
    scored: int = 0  # How many of the prompt's log probabilities have been delivered.
    crashes: int = 0  # How many deaths of a runner it has been blamed for.
    outgrown_bytes: int = 0  # A runner that can never have more memory than this must decline.

    @property
    def ticket(self) -> str:
        """Names this attempt. Events carry it, which fences off those of an earlier attempt."""
        return f"{self.id}#{self.attempt}"

    @property
    def marks(self) -> tuple[int, ...]:
        return self.chain.marks if self.chain else ()

    @property
    def scores_prompt(self) -> bool:
        return self.echo and self.top_logprobs is not None


def job_id_of(ticket: str) -> str:
    return ticket.rpartition("#")[0]


def encode_job(job: Job, room: int = 0) -> bytearray:
    """The JSON that goes to a worker or a runner, after `room` bytes for a header, which spares it a copy."""
    try:
        msgspec.json.Encoder().encode_into(job, encoded := bytearray(room), room)
    except (UnicodeError, RecursionError, msgspec.EncodeError) as error:
        raise JobError("invalid_request", f"The request cannot be passed to the model: {error}.") from None
    return encoded
