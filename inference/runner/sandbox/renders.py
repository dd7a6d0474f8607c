"""Compares a prompt with others that the same template renders."""

import bisect


def shared_length(one: str, other: str) -> int:
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect.bisect(lengths, False, key=lambda length: not one.startswith(other[:length]))
