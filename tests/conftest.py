import gc
import os
import sys
from contextlib import closing

import pytest
from huggingface_hub import constants

from inference.runner.models.cpu import prefer_throughput
from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment
from tests.support.services import PostgresServer
from tests.support.sites import Sites

# Newer Macs multiply float32 at a lower precision unless told not to, and near ties would then fall either
# way. MLX reads this at its first product, and runners inherit it.
os.environ.setdefault("MLX_ENABLE_TF32", "0")

# xdist hands out groups in this order: the long ones first, so that short files fill the gaps at the end.
LONGEST_FIRST = (
    *("embedded site", "shared_cluster", "dashboard", "fleet site", "operations", "host", "runner", "pair"),
    *("daphne site", "prompts", "fleet", "upgrades", "batches", "api", "administration", "pooling"),
)
# The files of these folders share costly fixtures, so each folder is one group. Any other file is its own.
WHOLE_FOLDERS = ("dashboard", "prompts")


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


@pytest.fixture(autouse=True)
def _no_hub(request, monkeypatch):
    """Registering a model asks the hub for its commit, and these tests make their hub ids up."""
    if {"db", "transactional_db"} & {*request.fixturenames} or request.node.get_closest_marker("django_db"):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    return Checkpoints(tmp_path_factory.mktemp("checkpoints"))


@pytest.fixture(scope="session")
def site_in(checkpoints, tmp_path_factory):
    """Gives the shared deployment of a mode. A test that wants any but "embedded" has it as a parameter."""
    with closing(Sites(checkpoints, tmp_path_factory)) as sites:
        yield sites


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
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    ranks = {name: rank for rank, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: ranks.get(_group(item).partition("/")[0], len(ranks)))


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks all the libraries and tests.


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """A site's twenty runners would otherwise keep their memory, and report to their host, to the end."""
    if (sites := item.funcargs.get("site_in")) and nextitem and _group(nextitem) != _group(item):
        sites.close()


def _group(item):
    """The tests of a group run on one xdist worker, which starts the servers that they share."""
    if "site_in" in item.fixturenames:
        modes = [value for value in _parameters(item).values() if isinstance(value, str)]
        mode = next((mode for mode in modes if mode in ("fleet", "daphne", "pair")), "embedded")
        return mode if mode == "pair" else f"{mode} site"
    shared = next((name for name in ("pair", "shared_cluster") if name in item.fixturenames), None)
    folder = item.path.parent.name
    return shared or (folder if folder in WHOLE_FOLDERS else f"{folder}/{item.path.stem}")


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}
