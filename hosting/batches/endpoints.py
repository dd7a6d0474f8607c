"""Makes a line into a request of its dialect, at flex priority, and that request's reply into a body."""

from contextlib import suppress

from msgspec import Struct

from hosting.accounts.callers import Caller
from hosting.batches.lines import BadLine, Line, LineReader
from hosting.batches.models import File
from hosting.core.errors import ApiError, invalid, quoted
from hosting.dialects.chat.reader import ChatDialect
from hosting.dialects.completions.prompt_list import admit_prompts, whole_together
from hosting.dialects.completions.reader import CompletionsDialect
from hosting.dialects.embeddings.reader import EmbeddingsDialect
from hosting.dialects.responses.reader import ResponsesDialect
from hosting.gateway.admission import Admitted
from hosting.gateway.dialect import Dialect, Json
from hosting.gateway.frames import whole_reply
from hosting.gateway.generation import Generation
from hosting.gateway.service import gateway
from hosting.transport.bodies import parse_body, validate
from inference.jobs import Embed, Job, RawPrompt

DIALECTS: dict[str, Dialect] = {
    "/v1/chat/completions": ChatDialect(),
    "/v1/responses": ResponsesDialect(),
    "/v1/completions": CompletionsDialect(),
    "/v1/embeddings": EmbeddingsDialect(),
}
# A batch settles how a reply is delivered, whatever a line says.
_SETTLED = {"service_tier": "flex", "stream": None, "stream_options": None, "background": None}

WIDEST_VECTOR, LONG_REPLY_TOKENS = 4096, 4096
BYTES_A_NUMBER, BYTES_A_TOKEN, BYTES_A_LOGPROB = 22, 8, 80


class _Request(Struct):
    body: Json
    method: str | None = None
    url: str | None = None


def endpoint_named(url: str) -> str | None:
    """Tools write it with and without `/v1`, and slashes at either end."""
    endpoint = "/v1/" + url.strip().lower().strip("/").removeprefix("v1/")
    return endpoint if endpoint in DIALECTS else None


def endpoint_of(file: File) -> str:
    """The one that its first line names. If that is faulty, the batch will say how."""
    reader, url = LineReader(file.pk), ""
    with suppress(BadLine, ApiError):
        while not (line := reader.next()) and not reader.has_ended:
            pass
        url = str(parse_body(line.data).get("url")) if line else ""
    return endpoint_named(url) or next(iter(DIALECTS))


def admit(line: Line, endpoint: str, caller: Caller) -> list[Admitted]:
    """On a database thread. There are several for a list of prompts."""
    request = validate(parse_body(line.data), _Request)
    if request.method and request.method.strip().upper() != "POST":
        raise invalid("method", f"`method` is {quoted(request.method)}, and must be POST.")
    if request.url and endpoint_named(request.url) != endpoint:
        message = (
            f"`url` is {quoted(request.url)}, in a batch for {endpoint}. Make a batch for each endpoint."
        )
        raise invalid("url", message)
    dialect, body = DIALECTS[endpoint], request.body | _SETTLED
    if isinstance(dialect, CompletionsDialect):
        return admit_prompts(body, caller)
    return [gateway.admit(dialect, body, caller)]


def likely_bytes(job: Job) -> int:
    """Of the job's result as JSON, erring high. A short line can ask for a very long one."""
    if isinstance(job.input, Embed):
        return len(job.input.texts) * (job.input.dimensions or WIDEST_VECTOR) * BYTES_A_NUMBER
    tokens = job.choices * min(job.max_tokens or LONG_REPLY_TOKENS, LONG_REPLY_TOKENS)
    if job.echo and isinstance(job.input, RawPrompt):
        tokens += len(job.input.prompt)
    logprobs = 0 if job.top_logprobs is None else 1 + job.top_logprobs
    return tokens * (BYTES_A_TOKEN + logprobs * BYTES_A_LOGPROB)


async def reply_to(generations: list[Generation]) -> Struct:
    return await (whole_together(generations) if len(generations) > 1 else whole_reply(generations[0]))
