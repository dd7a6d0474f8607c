"""How much of a prompt a request's attempts have read."""

from dataclasses import dataclass

# Even a full hit reads the opening of the assistant's turn.
UNAVOIDABLE_TOKENS = 32


@dataclass(slots=True)
class Reading:
    first_worker: str | None = None  # None until an attempt has begun to read.
    first_cached_tokens: int = 0
    repeated_tokens: int = 0  # Those that later attempts have read.
    cached_tokens: int = 0  # Those that no attempt has read.

    def start(self, worker: str, prompt_tokens: int, cached_tokens: int) -> None:
        cached = min(cached_tokens, prompt_tokens)
        if self.first_worker is None:
            self.first_worker, self.first_cached_tokens, self.cached_tokens = worker, cached, cached
        elif prompt_tokens - cached > UNAVOIDABLE_TOKENS:
            self.repeated_tokens += prompt_tokens - cached
            self.cached_tokens = min(self.cached_tokens, cached)
