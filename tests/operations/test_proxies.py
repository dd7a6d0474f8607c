"""Whose X-Forwarded-For is believed."""

import ipaddress

import httpx
import pytest

from hosting.core.environment import GatewaySettings
from inference.environment import SettingError
from tests.operations.test_servers import DAPHNE_WITH_FLAGS, RUNSERVER, launch
from tests.support.deployment import LOOPBACK, Deployment
from tests.support.waiting import eventually


def test_by_default_only_this_machine_is_a_proxy():
    assert all(ipaddress.ip_network(address).is_loopback for address in GatewaySettings().proxy_addresses)


@pytest.mark.parametrize("address", ["caddy", "10.0.0.7/8"])
def test_an_address_that_would_match_nobody_is_refused(address):
    with pytest.raises(SettingError, match=f"RUSSET_PROXY_ADDRESSES.*{address}"):
        GatewaySettings(proxy_addresses=(address,))


@pytest.mark.parametrize(
    ("command", "proxy", "seen"),
    [(DAPHNE_WITH_FLAGS, "127.0.0.0/8", "192.0.2.9"), (RUNSERVER, "192.0.2.1", "127.0.0.1")],
    ids=["declared", "undeclared"],
)
def test_only_a_declared_proxy_names_the_client(tmp_path, command, proxy, seen):
    with Deployment(tmp_path, {}, public_url="http://llm.example", proxy_addresses=proxy).migrated() as site:
        gateway = launch(site, command)
        httpx.get(f"{gateway.url}/v1/models", headers={"x-forwarded-for": "192.0.2.8, 192.0.2.9"}, **LOOPBACK)
        eventually(lambda: "refused 401" in gateway.log)
        assert f"address={seen} " in gateway.log
