"""One machine's models: a runner process for each, supervised and kept within a memory budget."""

from inference.host.host import Host

__all__ = ["Host"]
