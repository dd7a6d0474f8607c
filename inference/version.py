"""The number of this release, and of the protocol that its gateways and workers speak."""

VERSION = "0.3.0"  # The package's metadata is built from this line.

# A gateway and a worker work together only if they have the same number. A release that changes what they say
# to each other in any way (a job, an event, a status or a message) raises it.
PROTOCOL_VERSION = 3
UNKNOWN_PROTOCOL = 0


def describe_mismatch(protocol: int, version: str) -> str:
    """What to say of a gateway or worker that speaks another protocol. It follows that one's name."""
    theirs = "an unknown protocol" if protocol == UNKNOWN_PROTOCOL else f"protocol {protocol}"
    release = f" (Russet {version})" if version else ""
    return f"speaks {theirs}{release}, but this Russet ({VERSION}) speaks protocol {PROTOCOL_VERSION}"


MISMATCH_HINT = "Run the same release of Russet on every gateway and worker."
