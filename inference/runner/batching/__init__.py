"""Passes over the weights that serve many sequences, each with its own KV."""
