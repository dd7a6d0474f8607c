import os
import sys
from contextlib import ExitStack

import pytest

from inference.runner.models.cpu import prefer_throughput
from tests.support import vision
from tests.support.checkpoints import CASES, Checkpoints
from tests.support.deployment import Deployment
from tests.support.pooling import MARCO, MINILM
from tests.support.services import PostgresServer, RedisServer

# Newer Macs multiply float32 at a lower precision unless told not to, and near ties would then fall either
# way. MLX reads this at its first product, and runners inherit it.
os.environ.setdefault("MLX_ENABLE_TF32", "0")

# Tests and files that spend their time in models, or in checking fields, which no server has a part in.
SAME_ON_ANY_SERVER = {
    "test_conformance.py",
    "test_structured.py",
    "test_a_bad_field_is_refused_by_name",
    "test_untidy_fields_work",
    "test_a_real_model_streams_and_a_seed_repeats_it",
    "test_a_call_that_appears_only_in_the_last_flush_has_id_type_and_name",
    "test_a_call_that_only_eos_closes_is_a_call",
}


def _start_mlx_as_a_runner_does():
    """MLX's worker thread keeps the policy that it starts under. Servers must not inherit that policy."""
    import mlx.core as mx

    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    prefer_throughput()
    mx.eval(mx.ones(2) + 1)
    if os.sched_getscheduler(0) != policy:
        os.sched_setscheduler(0, policy, priority)


def pytest_sessionstart():
    if sys.platform == "linux":
        _start_mlx_as_a_runner_does()


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    return Checkpoints(tmp_path_factory.mktemp("checkpoints"))


@pytest.fixture(scope="session")
def site_in(checkpoints, tmp_path_factory):
    """Gives the shared deployment of a mode, started on first use.

    It serves each conformance family by its name, "firehose" and "smollm", which load on demand.
    Except under Daphne, it also serves "minilm" to embed, "marco" to rerank and "eyes" for pictures.
    """
    models = {family: checkpoints.family(family) for family in CASES}
    models |= {"firehose": checkpoints.firehose(), "smollm": checkpoints.smollm()}
    searchers = {"minilm": MINILM, "marco": MARCO}
    started = {}
    with ExitStack() as stack:

        def site_in(mode):
            if mode not in started:
                redis_url = stack.enter_context(RedisServer()).url if mode == "fleet" else None
                folder, daphne = tmp_path_factory.mktemp(mode), mode == "daphne"
                served = (
                    models if daphne else models | searchers | {"eyes": vision.build(checkpoints, "qwen3_5")}
                )
                deployment = Deployment(folder, served, daphne=daphne, redis_url=redis_url, memory_gb=16)
                started[mode] = stack.enter_context(deployment).start()
            return started[mode]

        yield site_in


@pytest.fixture(params=["embedded", "fleet", "daphne"])
def site(request, site_in):
    """Runs a test once in each mode. "daphne" is an embedded gateway on that server."""
    return site_in(request.param)


@pytest.fixture(params=["embedded", "daphne"])
def embedded(request, site_in):
    """For what a gateway does by itself, whichever backend is behind it. Runs a test on each server."""
    return site_in(request.param)


@pytest.fixture(scope="session")
def pair(checkpoints, tmp_path_factory):
    """Two embedded gateways on one PostgreSQL database. The first has its model loaded."""
    models = {"firehose": checkpoints.firehose()}
    with (
        PostgresServer() as database,
        Deployment(tmp_path_factory.mktemp("pair"), models, database_url=database.new_database()) as pair,
    ):
        pair.database = database
        pair.start().start_gateway()
        pair.client().responses.create(model="firehose", input="\0", max_output_tokens=1)
        yield pair


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share running servers go to one xdist worker, and first, since they take the longest."""
    items[:] = [item for item in items if not _adds_nothing_under_daphne(item)]
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_shared_servers(item) or item.path.parent.name))
    items.sort(key=_shared_servers, reverse=True)


def _adds_nothing_under_daphne(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    is_same = "family" in params or {item.path.name, item.name.partition("[")[0]} & SAME_ON_ANY_SERVER
    return is_same and "daphne" in (params.get("site"), params.get("embedded"))


def _shared_servers(item):
    groups = {"site_in": "sites", "pair": "sites", "shared_cluster": "cluster"}
    return next((group for fixture, group in groups.items() if fixture in item.fixturenames), "")
