"""A sequence's KV, and the prefix cache that keeps it for a later request."""
