"""Tells a fault of the device from a fault of one job."""

import re

# MLX raises RuntimeError for everything, and opens the message with the part that failed.
_DEVICE_PARTS = re.compile(r"\[(metal\b[^\]]*|malloc\w*|(event|fence)::wait)\]", re.IGNORECASE)
_LINK_PARTS = ("[link]", "[ring]", "[jaccl]")


def is_device_error(error: BaseException | None) -> bool:
    """After one, any array may hold rubbish and later commands may be ignored. Only a new process is safe."""
    return is_link_error(error) or (isinstance(error, RuntimeError) and bool(_DEVICE_PARTS.match(str(error))))


def is_link_error(error: BaseException | None) -> bool:
    """Whether the link between the ranks of a split model has failed."""
    return isinstance(error, RuntimeError) and str(error).startswith(_LINK_PARTS)
