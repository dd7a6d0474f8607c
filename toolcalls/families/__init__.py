"""The built-in formats, as data. The modules here group them by how they write arguments."""

from collections.abc import Mapping
from types import MappingProxyType

from toolcalls.families import envelopes, literals, tagged
from toolcalls.format import Format

FORMATS: Mapping[str, Format] = MappingProxyType(
    {format.name: format for format in (*envelopes.ALL, *literals.ALL, *tagged.ALL)}
)
