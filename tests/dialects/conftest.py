import pytest

from tests.api import servers
from tests.api.dialect_parity import anthropic_client

site = servers.site


@pytest.fixture
def client(site):
    with site.client() as client:
        yield client


@pytest.fixture
def claude(site):
    with anthropic_client(site) as client:
        yield client


@pytest.fixture
def outsider_key(site):
    return site.new_key()
