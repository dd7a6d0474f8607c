"""Keeps the KV of different adapters apart, in memory and on disk."""

import hmac

from inference.jobs import PrefixScope


class AdaptedScope(PrefixScope, frozen=True):
    """The executor takes a sequence's adapter from its scope, so that KV is only ever kept under its own."""

    adapter: str = ""  # Its digest.


def scope_for(scope: PrefixScope, adapter: str) -> PrefixScope:
    """A scope without a key stays in memory, and so gets none."""
    if not adapter:
        return scope
    key = scope.key and hmac.digest(scope.key, f"adapter {adapter}".encode(), "sha256")
    return AdaptedScope(scope.holder, key, adapter)
