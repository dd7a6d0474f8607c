"""Adapters as an admin and a client meet them, on one machine and in a fleet."""

import pytest

from tests.support import adapters, tiny


@pytest.mark.parametrize("site", ["embedded", "fleet"], indirect=True)
def test_adapters_answer_from_their_bases_runner_under_their_own_names(site, checkpoints, tmp_path):
    def ask(name):
        body = {"model": name, "prompt": "Once upon a time", "max_tokens": 6, "temperature": 0, "logprobs": 0}
        return site.http.post("/completions", json=body)

    def runners():
        return {runner for process in (site.gateway, *site.workers) for runner in process.runners()}

    base = tiny.build(checkpoints, "attention", quantized=True)
    ours = adapters.lora(base, tmp_path / "mlx")
    folders = {
        "by-mlx": ours,
        "by-peft": adapters.as_peft(ours, tmp_path / "peft"),
        "biased": adapters.as_peft(ours, tmp_path / "biased", bias="all"),
    }
    site.run("models", "add", "adapted-base", str(base))
    for name, folder in folders.items():
        site.run("models", "add", name, str(base), "--adapter", str(folder))
    plain, before = ask("adapted-base").json(), runners()
    refusal, *answers = map(ask, ["biased", "by-mlx", "by-peft"])
    replies = [plain, *(each.json() for each in answers)]
    scores = [each["choices"][0]["logprobs"]["token_logprobs"] for each in replies]
    assert scores[0] != pytest.approx(scores[1], abs=1e-3)
    assert scores[1] == pytest.approx(scores[2], abs=1e-3)
    assert (refusal.status_code, "trained with bias" in refusal.text) == (503, True)
    records = [site.record(each["id"]) for each in replies]
    assert [each["model"] for each in records] == ["adapted-base", "by-mlx", "by-peft"]
    assert len({each["revision"] for each in records}) == 3
    assert len({each["worker"] for each in records}) == 1
    assert len(runners() - before) <= len(site.workers[1:])  # Other workers have tried the broken one.
    for name in ("adapted-base", *folders):
        site.run("models", "remove", name)
