"""A paid service is sent nothing that a budget has no room for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.outside.service import DONE, HELLO, delta, refusal, usage

DOWN = refusal(503, "Down.")


def test_a_spent_budget_keeps_a_free_models_requests_from_its_paid_fallback(front):
    paid, gratis = front.outside(HELLO, prompt_price=1000, completion_price=1000), front.outside(HELLO)
    model, key = front.outside(DOWN, fallbacks=[paid]), front.new_key(user_cost_budget=0.001)
    answered = front.chat(model, key)
    assert (answered.json()["model"], front.record_of(answered)["cost"] >= 0.001) == (paid, True)

    refused = front.chat(model, key)
    assert (refused.status_code, "has spent its budget" in refused.text) == (503, True)
    front.admin("PATCH", f"models/{model}", fallbacks=[paid, gratis])
    assert front.chat(model, key).json()["model"] == gratis
    assert len(front.service.bodies(paid)) == 1


@pytest.mark.parametrize(("max_tokens", "as_fallback"), [(9000, False), (None, False), (None, True)])
def test_hidden_reasoning_passes_a_budget_by_one_request(front, max_tokens, as_fallback):
    model = front.outside([0.3, delta(content="Yes."), delta("stop"), usage(10, 9000), DONE])
    if as_fallback:
        model = front.outside(DOWN, fallbacks=[model], max_tokens=1)
    key = front.new_key(user_token_budget=20_000)
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: front.chat(model, key, max_tokens=max_tokens), range(8)))
    spent = [each.json()["usage"]["total_tokens"] for each in responses if each.status_code == 200]
    assert 9010 <= sum(spent) < 20_000 + 9010
