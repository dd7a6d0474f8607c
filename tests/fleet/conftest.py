import pytest

from tests.support.services import RedisServer


@pytest.fixture
def own_redis():
    """A Redis that the test may stop."""
    with RedisServer() as server:
        yield server
