"""Teams and the admin API over HTTP, on two gateways that share PostgreSQL."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from tests.support.asking import bearer, prose


@pytest.fixture(scope="module")
def admin_key(pair):
    return pair.run("keys", "create", "operator", "--admin").stdout.strip()


def post_at_once(pair, path, keys_and_bodies):
    def post(turn, key, body):
        return pair.http.post(f"{pair.gateways[turn % 2].url}/v1/{path}", json=body, headers=bearer(key))

    with ThreadPoolExecutor(20) as pool:
        return list(pool.map(post, range(len(keys_and_bodies)), *zip(*keys_and_bodies, strict=True)))


def test_a_burst_from_many_members_gets_exactly_the_teams_limit(pair, admin_key):
    members = [f"racer-{number}" for number in range(9)]
    post_at_once(
        pair, "admin/teams", [(admin_key, {"name": "race", "members": members, "requests_per_minute": 7})]
    )
    owners = [*({"user": name} for name in members), {"team": "race"}]
    issued = post_at_once(pair, "admin/keys", [(admin_key, owner) for owner in owners])
    responses = post_at_once(
        pair, "chat/completions", [(key.json()["secret"], prose(2)) for key in issued] * 2
    )
    assert Counter(response.status_code for response in responses) == {200: 7, 429: 13}
    admitted = [response.headers for response in responses if response.is_success]
    assert sorted(headers["x-ratelimit-remaining-requests"] for headers in admitted) == list("0123456")
    for headers in admitted:
        pair.record(headers["x-request-id"])
    report = pair.http.get("admin/usage?by=team&team=race", headers=bearer(admin_key)).json()
    assert [row["requests"] for row in report["data"]] == [7]


def test_one_of_many_spellings_of_a_name_is_created(pair, admin_key):
    names = map("".join, product("tT", "wW", "iI", "nN"))
    responses = post_at_once(pair, "admin/users", [(admin_key, {"username": name}) for name in names])
    assert Counter(response.status_code for response in responses) == {200: 1, 400: 15}


def test_apply_and_export_run_beside_the_gateways(pair, admin_key, tmp_path):
    (path := tmp_path / "russet.toml").write_text('[teams.applied]\nmembers = ["newcomer"]')
    pair.run("apply", str(path))
    changed = pair.http.patch("admin/teams/applied", json={"token_budget": 9}, headers=bearer(admin_key))
    assert changed.json()["members"] == ["newcomer"]
    assert "[teams.applied]\ntoken_budget = 9" in pair.run("export").stdout
