"""Prices, what requests cost, and budgets in money."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.test_limits import ask, burst, either  # noqa: F401 (a fixture)
from tests.support.asking import bearer, prose

pytestmark = pytest.mark.usefixtures("site_in")  # Keeps the module with the servers that it shares.


@pytest.fixture
def priced(either):  # noqa: F811
    """The firehose model, with a price for each million prompt, cached and written tokens."""

    def set_prices(*prices):
        columns = "prompt_price = ?, cached_price = ?, completion_price = ?"
        either.sql(f"UPDATE catalog_servedmodel SET {columns} WHERE name = 'firehose'", *prices)
        return either

    yield set_prices
    set_prices(None, None, None)


def charged(site, responses):
    return [
        site.record(each.headers["x-request-id"])["cost"] for each in responses if each.status_code == 200
    ]


def test_usage_keeps_the_price_at_which_each_request_was_made(priced):
    site = priced(2000, 500, 8000)
    key = site.new_key(user := "payer")
    responses = [ask(site, key, prose(10)) for _ in range(2)]
    responses.append(ask(priced(1000, None, 0), key, prose(10)))
    prompt = responses[0].json()["usage"]["prompt_tokens"]
    cached = [each.json()["usage"]["prompt_tokens_details"]["cached_tokens"] for each in responses]
    assert cached[0] == 0 < cached[1]
    costs = [0.002 * prompt + 0.08, 0.002 * prompt - 0.0015 * cached[1] + 0.08, 0.001 * prompt]
    assert charged(site, responses) == pytest.approx(costs)

    admin = site.run("keys", "create", "accountant", "--admin").stdout.strip()
    (row,) = site.http.get("admin/usage", params={"user": user}, headers=bearer(admin)).json()["data"]
    assert (row["cached_tokens"], row["cost"], row["currency"]) == (sum(cached), round(sum(costs), 9), "USD")


def test_a_burst_passes_a_budget_in_money_by_one_request_and_free_models_go_on(priced):
    site = priced(100, 10, 1000)
    key = site.new_key(user_cost_budget=0.5)
    responses = burst(site, key, prose(200))
    assert Counter(each.status_code for each in responses) == {200: 3, 429: 17}
    costs = charged(site, responses)
    assert 0.5 <= sum(costs) < 0.5 + max(costs)
    error = ask(site, key).json()["error"]
    assert error["code"] == "insufficient_quota"
    assert "has spent its budget of 0.50 USD a month" in error["message"]
    assert ask(priced(None, None, None), key).status_code == 200


@pytest.mark.long
def test_replies_that_outgrow_their_reservations_pass_it_by_one_request(priced):
    site = priced(0, 0, 1000)
    key = site.new_key(key_cost_budget=7.2)
    with ThreadPoolExecutor(3) as pool:
        responses = list(pool.map(lambda turn: ask(site, key, prose(4000), turn), range(3)))
    costs = [site.record(each.headers["x-request-id"])["cost"] for each in responses]
    assert 7.2 <= round(sum(costs), 9) < 7.2 + max(costs)
