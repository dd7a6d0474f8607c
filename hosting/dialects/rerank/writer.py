"""Translates a job's outputs into a ranking."""

import math

from msgspec import UNSET

from hosting.dialects.pooled import WholeWriter, floats
from hosting.dialects.rerank.shapes import (
    Ranking,
    RerankDocument,
    RerankMeta,
    RerankResult,
    RerankTokens,
    RerankUsage,
)
from hosting.gateway.reply import Reply


class RankingWriter(WholeWriter):
    def __init__(self, reply: Reply, top_n: int | None, texts: tuple[str, ...]) -> None:
        super().__init__(reply)
        self._top_n = top_n
        self._texts = texts  # Empty unless they are to be returned.

    def whole(self) -> Ranking:
        reply, tokens = self.reply, self.reply.prompt_tokens
        odds = {index: floats(output)[0] for index, output in reply.outputs.items()}
        best = sorted(odds, key=lambda index: (-odds[index], index))[: self._top_n]
        results = [
            RerankResult(
                index, _sigmoid(odds[index]), RerankDocument(self._texts[index]) if self._texts else UNSET
            )
            for index in best
        ]
        meta = RerankMeta(RerankTokens(tokens), reply.truncation_notes)
        return Ranking(
            reply.id, reply.model, results, meta, RerankUsage(tokens, tokens), reply.service_tier or UNSET
        )


def _sigmoid(log_odds: float) -> float:
    return math.exp(min(log_odds, 0)) / (1 + math.exp(-abs(log_odds)))  # Neither power can overflow.
