"""The prefix cache: the KV of earlier prompts and replies, in memory and on disk."""
