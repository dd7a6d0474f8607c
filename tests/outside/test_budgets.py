"""A paid service is sent nothing that a budget has no room for."""

from tests.outside.service import HELLO, refusal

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
