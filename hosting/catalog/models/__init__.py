"""Registered models, and their aliases."""

from hosting.catalog.models.aliases import MAX_WEIGHT, Alias, FormerTarget
from hosting.catalog.models.names import NAME_LENGTH
from hosting.catalog.models.served import SOURCE_FIELDS, ServedModel, tool_formats

__all__ = [
    "MAX_WEIGHT",
    "NAME_LENGTH",
    "SOURCE_FIELDS",
    "Alias",
    "FormerTarget",
    "ServedModel",
    "tool_formats",
]
