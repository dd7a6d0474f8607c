"""What a model's tokens cost."""

from typing import NamedTuple

PRICE_FIELDS = ("prompt_price", "cached_price", "completion_price")
TOKENS_PRICED = 1_000_000


class Prices(NamedTuple):
    """Of a million tokens."""

    prompt: float = 0
    cached: float = 0
    completion: float = 0

    def cost(self, prompt_tokens: int, completion_tokens: int, cached_tokens: int) -> float:
        """The cached tokens are among the prompt's."""
        cached = min(cached_tokens, prompt_tokens)
        prompt = (prompt_tokens - cached) * self.prompt + cached * self.cached
        return (prompt + completion_tokens * self.completion) / TOKENS_PRICED

    def most(self, prompt_tokens: int, completion_tokens: int) -> float:
        """The cost, however much of the prompt turns out to be cached."""
        return self.cost(prompt_tokens, completion_tokens, prompt_tokens if self.cached > self.prompt else 0)
