"""Tells a fault of the device from a fault of one job."""

import re

# MLX raises RuntimeError for everything, and opens the message with the part that failed.
# The last three are the links between the ranks of a split model.
_DEVICE_PARTS = re.compile(
    r"\[(metal\b[^\]]*|malloc\w*|(event|fence)::wait|link|ring|jaccl)\]", re.IGNORECASE
)


def is_device_error(error: BaseException | None) -> bool:
    """After one, any array may hold rubbish and later commands may be ignored. Only a new process is safe."""
    return isinstance(error, RuntimeError) and bool(_DEVICE_PARTS.match(str(error)))
