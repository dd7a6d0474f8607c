"""The servers that the benchmark compares. Each is started anew for a turn, and alone."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.deployment import LOOPBACK, Deployment, Gateway
from tests.support.services import RedisServer
from tests.support.waiting import eventually

# Another server, given the BLAS that Russet's runner would load, on every core.
TUNED = """
from inference.runner.models.cpu import load_openblas
assert load_openblas()
from {} import main
main()
"""
# On, and so checked for every request, but never reached.
LIMITS = {"user_requests_per_minute": 10**6, "user_concurrent_requests": 10**4, "user_token_budget": 10**12}


@dataclass
class Server:
    url: str
    model: str
    pid: Callable[[], int]
    restart: Callable[[], None]  # As an operator would, with SIGTERM, and on the same port.
    key: str = "none"
    other_key: str = "other"  # Another user's.
    new_keys: Callable[[int], list[str]] = lambda count: ["none"] * count  # Each of a user of its own.


@contextmanager
def russet(checkpoint, fleet, **settings):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        redis_url = stack.enter_context(RedisServer()).url if fleet else None
        deployment = Deployment(folder, {"model": checkpoint}, redis_url=redis_url, **settings)
        site = stack.enter_context(deployment).start()
        hosts = site.workers if fleet else site.gateways

        def restart():
            hosts[-1].stop()
            if fleet:
                site.start_worker("worker-1")
            else:
                site.start_gateway(port=site.gateway.port)
            eventually(lambda: site.gateways[-1].answers("/readyz"))

        def new_keys(count):
            return [site.new_key(**LIMITS) for _ in range(count)]

        yield Server(f"{site.url}/v1", "model", lambda: hosts[-1].pid, restart, *new_keys(2), new_keys)


def peer(checkpoint, tuned=False):
    start = ["-c", TUNED.format("mlx_lm.server")] if tuned else ["-m", "mlx_lm", "server"]
    return _other_server([*start, "--prompt-cache-size", "32"], checkpoint, "default_model")


def vlm_peer(checkpoint, tuned=False):
    """With its prefix cache, which is off by default, and as many slots as the others have."""
    start = ["-c", TUNED.format("mlx_vlm.server")] if tuned else ["-m", "mlx_vlm.server"]
    return _other_server([*start, "--host", "127.0.0.1", "--max-num-seqs", "32"], checkpoint, str(checkpoint))


@contextmanager
def _other_server(arguments, checkpoint, model):
    command = [sys.executable, *arguments, "--model", str(checkpoint), "--log-level", "ERROR"]
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"APC_ENABLED": "1", "APC_DISK_PATH": f"{folder}/apc"}
        processes = []

        def start(port=None):
            processes.append(Gateway(command, env, Path(folder) / "log", port))
            eventually(lambda: processes[-1].answers("/health"), seconds=600)
            eventually(lambda: not _is_loading(processes[-1].url, model), seconds=600)

        def restart():
            processes[-1].stop()
            start(processes[-1].port)

        try:
            start()
            yield Server(f"{processes[0].url}/v1", model, lambda: processes[-1].pid, restart)
        finally:
            processes[-1].kill()


def _is_loading(url, model):
    """mlx_vlm.server is healthy before it has its model, and refuses requests until then."""
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    return (
        "model_loading" in httpx.post(f"{url}/v1/chat/completions", json=body, timeout=600, **LOOPBACK).text
    )
