"""Reasoning as `encrypted_content`, the only form in which some clients send it back.

It is only encoded: the same client has just been sent the text.
"""

import base64

_PREFIX = "russet:"


def pack(reasoning: str) -> str:
    return _PREFIX + base64.b64encode(reasoning.encode()).decode()


def unpack(content: str) -> str:
    """Empty for another provider's."""
    try:
        return base64.b64decode(content.removeprefix(_PREFIX)).decode() if content.startswith(_PREFIX) else ""
    except ValueError:
        return ""
