import pytest

from tests.fleet import scripts
from tests.fleet.cable import Cable
from tests.fleet.cluster import Cluster
from tests.support.services import PostgresServer, RedisServer


@pytest.fixture
def own_redis():
    """A Redis that the test may stop."""
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="package")
def shared_cluster(checkpoints, tmp_path_factory):
    models = {scripts.MODEL: scripts.build(checkpoints), "smollm": checkpoints.smollm()}
    folder = tmp_path_factory.mktemp("cluster")
    with (
        RedisServer() as redis,
        PostgresServer() as postgres,
        Cable(redis) as left,
        Cable(redis) as right,
        Cluster(folder, models, redis, postgres, {"left": left, "right": right}) as cluster,
    ):
        yield cluster.start()


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.heal()
    return shared_cluster
