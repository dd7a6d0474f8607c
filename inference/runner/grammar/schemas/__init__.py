"""Checks and simplifies a client's JSON Schema before any grammar is written from it."""
