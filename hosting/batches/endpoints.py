"""Makes a line into a request of its dialect, at flex priority, and that request's reply into a body."""

from msgspec import Struct

from hosting.accounts.callers import Caller
from hosting.batches.lines import Line
from hosting.core.errors import invalid, quoted
from hosting.dialects.chat.reader import ChatDialect
from hosting.dialects.completions.batch import whole_together
from hosting.dialects.completions.reader import CompletionsDialect, split_prompts
from hosting.dialects.embeddings.reader import EmbeddingsDialect
from hosting.dialects.responses.reader import ResponsesDialect
from hosting.gateway.admission import Admitted
from hosting.gateway.dialect import Dialect
from hosting.gateway.frames import whole_reply
from hosting.gateway.generation import Generation
from hosting.gateway.service import gateway
from hosting.transport.bodies import parse_body

DIALECTS: dict[str, Dialect] = {
    "/v1/chat/completions": ChatDialect(),
    "/v1/responses": ResponsesDialect(),
    "/v1/completions": CompletionsDialect(),
    "/v1/embeddings": EmbeddingsDialect(),
}
# A batch settles how a reply is delivered, whatever a line says.
_SETTLED = {"service_tier": "flex", "stream": None, "stream_options": None, "background": None}


def endpoint_named(url: str) -> str | None:
    """Tools write it with and without `/v1`, and slashes at either end."""
    endpoint = "/v1/" + url.strip().lower().strip("/").removeprefix("v1/")
    return endpoint if endpoint in DIALECTS else None


def admit(line: Line, endpoint: str, caller: Caller) -> list[Admitted]:
    """On a database thread. There are several for a list of prompts."""
    if line.method is not None and line.method.strip().upper() != "POST":
        raise invalid("method", f"`method` is {quoted(line.method)}, and must be POST.")
    if line.url is not None and endpoint_named(line.url) != endpoint:
        message = f"`url` is {quoted(line.url)}, in a batch for {endpoint}. Make a batch for each endpoint."
        raise invalid("url", message)
    dialect, body = DIALECTS[endpoint], parse_body(line.body) | _SETTLED
    bodies = split_prompts(body, caller) if isinstance(dialect, CompletionsDialect) else [body]
    return gateway.admit_all(dialect, bodies, caller)


async def reply_to(generations: list[Generation]) -> Struct:
    return await (whole_together(generations) if len(generations) > 1 else whole_reply(generations[0]))
