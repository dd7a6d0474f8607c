"""Runs the work whose cost a client can make explode (templates, schemas, files) where it can be stopped.

A thread cannot be killed, and its memory cannot be told from the model's. So a call goes to a child process,
which the calling thread watches, and kills once it has used too much time or memory or its job is cancelled.
Memory is watched and not limited, since macOS does not enforce RLIMIT_AS.

A child serves call after call, so an ordinary one costs a round trip on a socket. Children are forked by a
small process that has made their imports, because the runner itself must not fork once it has used Metal.
"""

from inference.runner.sandbox.budget import CpuBudget, Exhausted, for_job
from inference.runner.sandbox.children import start

__all__ = ["CpuBudget", "Exhausted", "for_job", "start"]
