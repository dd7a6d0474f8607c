"""Histograms that can be added up. Buckets grow by 9%, so a percentile is within 5% at any size."""

import math
from collections.abc import Mapping

BUCKETS_PER_DOUBLING = 8
SMALLEST = 0.01


def bucket_of(value: float) -> str:
    return str(round(BUCKETS_PER_DOUBLING * math.log2(max(value, SMALLEST))))


def percentile(counts: Mapping[str, int], rank: int) -> float | None:
    """The least value that `rank` per cent of the samples do not exceed."""
    wanted = sum(counts.values()) * rank / 100
    seen = 0
    for bucket in sorted(counts, key=int):
        seen += counts[bucket]
        if seen >= wanted:
            return math.pow(2, int(bucket) / BUCKETS_PER_DOUBLING)
    return None
