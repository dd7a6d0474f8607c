import pytest

from tests.api.dialect_parity import anthropic_client


@pytest.fixture
def client(site):
    with site.client() as client:
        yield client


@pytest.fixture
def claude(site):
    with anthropic_client(site) as client:
        yield client


@pytest.fixture
def outsider_key(embedded):
    """Another user's, on the embedded site."""
    return embedded.new_key()
