"""A token's log probability, as chat and Responses both write it."""

from hosting.gateway.dialect import Json
from inference.events import Logprob


def logprob_entry(entry: Logprob) -> Json:
    return _token(entry) | {"top_logprobs": [_token(top) for top in entry.top]}


def token_text(entry: Logprob) -> str:
    return entry.token.decode(errors="replace")


def _token(entry: Logprob) -> Json:
    return {"token": token_text(entry), "logprob": entry.logprob, "bytes": list(entry.token)}
