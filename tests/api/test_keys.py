import pytest

from tests.api.servers import both_servers
from tests.support.asking import bearer


def status_with(site, key):
    return site.http.get("models", headers=bearer(key)).status_code


@pytest.mark.parametrize(
    "header", [b"", b"Bearer", b"Bearer rsk_wrong", b"Basic YTpi", b"Bearer rst_x~y", b"Bearer \xe9"]
)
@both_servers
def test_a_missing_or_wrong_key_gets_401(site, header):
    response = site.http.post("chat/completions", headers={b"authorization": header})
    assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")


def test_a_key_is_stored_only_as_a_digest_and_revoking_it_bites_at_once(site):
    key = site.run("keys", "create", "revoked-soon").stdout.strip()
    assert len(bytes.fromhex(key.removeprefix("rsk_"))) == 32
    assert status_with(site, key) == 200
    listing = site.run("keys", "list").stdout
    assert key[:12] in listing
    assert key[12:] not in listing + site.gateway.log + str(site.sql("SELECT * FROM accounts_apikey"))

    site.run("keys", "revoke", key[:12])
    assert status_with(site, key) == 401


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE accounts_user SET is_active = 0 "
        "WHERE id = (SELECT user_id FROM accounts_apikey WHERE prefix = ?)",
        "UPDATE accounts_apikey SET expires_at = '2020-01-01 00:00:00' WHERE prefix = ?",
    ],
    ids=["deactivated", "expired"],
)
def test_a_key_stops_working_at_once(site, change):
    key = site.new_key()
    assert status_with(site, key) == 200
    site.sql(change, key[:12])
    assert status_with(site, key) == 401
