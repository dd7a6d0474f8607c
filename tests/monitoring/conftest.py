from tests.administration.conftest import admit, api, cast, russet
from tests.dashboard.conftest import hosts
from tests.fleet.conftest import events, fleet_settings, own_redis

__all__ = ["admit", "api", "cast", "events", "fleet_settings", "hosts", "own_redis", "russet"]
