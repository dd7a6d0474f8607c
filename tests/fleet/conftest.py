import pytest

from inference.settings import FleetSettings
from tests.fleet import scripts
from tests.fleet.cable import Cable
from tests.fleet.cluster import Cluster
from tests.fleet.puppet import INVITATIONS, SILENCE, Puppet, new_fleet
from tests.support import tiny
from tests.support.services import PostgresServer, RedisServer
from tests.support.waiting import eventually_async


@pytest.fixture
def own_redis():
    """A Redis that the test may stop."""
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="package")
def shared_cluster(checkpoints, tmp_path_factory):
    models = {scripts.MODEL: scripts.build(checkpoints), "tiny": tiny.build(checkpoints, "attention")}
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


@pytest.fixture
def fleet_settings(own_redis):
    return FleetSettings(redis_url=own_redis.url, silence_seconds=SILENCE)


@pytest.fixture
def invitations():
    return dict(INVITATIONS)


@pytest.fixture
def events():
    return []


@pytest.fixture
async def fleet(fleet_settings, events, invitations):
    fleet = new_fleet(fleet_settings, invitations=invitations)
    await fleet.start(events.extend)
    yield fleet
    await fleet.close()


@pytest.fixture
async def puppet(fleet_settings, fleet):
    puppet = Puppet(fleet_settings)
    await eventually_async(lambda: fleet.hosts() and puppet.gateways)
    yield puppet
    puppet.beating.cancel()
    await puppet.link.close()
