"""A token's log probability, as chat and Responses both write it."""

from hosting.dialects.replies import TokenLogprob, TopLogprob
from inference.events import Logprob


def logprob_entry(entry: Logprob) -> TokenLogprob:
    top = [TopLogprob(token_text(other), other.logprob, list(other.token)) for other in entry.top]
    return TokenLogprob(token_text(entry), entry.logprob, list(entry.token), top)


def token_text(entry: Logprob) -> str:
    return entry.token.decode(errors="replace")
