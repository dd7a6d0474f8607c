"""Registered models, and their aliases."""

from hosting.catalog.models.aliases import MAX_WEIGHT, Alias, FormerTarget
from hosting.catalog.models.columns import tool_formats
from hosting.catalog.models.names import NAME_LENGTH
from hosting.catalog.models.served import ServedModel
from hosting.catalog.models.sources import SOURCE_FIELDS

__all__ = [
    "MAX_WEIGHT",
    "NAME_LENGTH",
    "SOURCE_FIELDS",
    "Alias",
    "FormerTarget",
    "ServedModel",
    "tool_formats",
]
