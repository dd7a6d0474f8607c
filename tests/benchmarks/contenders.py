"""The servers that the benchmark compares. Each is started anew for a turn, and alone."""

import os
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.deployment import Deployment, Gateway
from tests.support.services import RedisServer
from tests.support.waiting import eventually

# mlx_lm.server, given the BLAS that Russet's runner would load, on every core.
TUNED_PEER = """
from inference.runner.models.cpu import load_openblas
assert load_openblas()
from mlx_lm.server import main
main()
"""
# On, and so checked for every request, but never reached.
LIMITS = {"user_requests_per_minute": 10**6, "user_concurrent_requests": 10**4, "user_token_budget": 10**12}


@dataclass
class Server:
    url: str
    model: str
    key: str = "none"


@contextmanager
def russet(checkpoint, fleet):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        redis_url = stack.enter_context(RedisServer()).url if fleet else None
        site = stack.enter_context(Deployment(folder, {"model": checkpoint}, redis_url=redis_url)).start()
        yield Server(f"{site.url}/v1", "model", site.new_key(**LIMITS))


@contextmanager
def peer(checkpoint, tuned=False):
    start = ["-c", TUNED_PEER] if tuned else ["-m", "mlx_lm", "server"]
    command = [sys.executable, *start, "--model", str(checkpoint), "--log-level", "ERROR"]
    with tempfile.TemporaryDirectory() as folder:
        process = Gateway(command, os.environ, Path(folder) / "log")
        try:
            eventually(lambda: process.answers("/health"), seconds=600)
            yield Server(f"{process.url}/v1", "default_model")
        finally:
            process.kill()
