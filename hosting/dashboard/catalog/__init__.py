"""Registered models, with what the hosts say of each."""
