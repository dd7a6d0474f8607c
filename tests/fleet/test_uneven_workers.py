"""One worker's limits fail a request only if no other worker can serve it."""

from contextlib import ExitStack

from tests.fleet.cluster import heartbeats
from tests.support import tiny
from tests.support.asking import bearer
from tests.support.deployment import Deployment
from tests.support.waiting import eventually


def test_a_request_moves_on_from_a_worker_that_cannot_serve_it(checkpoints, tmp_path, own_redis):
    models = {
        "slim": tiny.build(checkpoints, "attention"),
        "wide": tiny.build(checkpoints, "attention", intermediate_size=512),
    }
    settings = {"redis_url": own_redis.url, "keep_alive_seconds": 0.05, "batch_size": 1, "drain_seconds": 0}
    settings["disk_cache_gb"] = 0
    with Deployment(tmp_path, models, speculate=False, **settings) as site, ExitStack() as streams:

        def ask(model, tokens, key=None):
            # Each letter is a token, so the gateway's estimate is far too low.
            body = {"model": model, "prompt": "z" * tokens, "max_tokens": 1}
            return site.http.post("completions", json=body, headers=bearer(key or site.key)).json()

        def workers_tried(reply):
            return [attempt["worker"] for attempt in site.record(reply["id"])["attempts"]]

        site.start_worker("small", memory_gb=0.0004)
        site.start_gateway()
        eventually(lambda: site.gateway.answers("/readyz"))
        assert workers_tried(ask("slim", 1)) == ["small"]
        site.start_worker("large", memory_gb=0.001, max_jobs=8)
        eventually(lambda: "Worker large joined" in site.gateway.log)

        assert workers_tried(ask("slim", 1500)) == ["small", "large"]
        assert "maximum context length is 3584 tokens" in ask("slim", 3900)["error"]["message"]

        # A reply that outgrows the small worker carries on, if a larger one stands by.
        body = {"model": "slim", "prompt": "z" * 900, "max_tokens": 200, "ignore_eos": True, "temperature": 0}
        site.run("models", "unload", "slim")  # So that only the small one has it loaded again.
        eventually(lambda: not any(each.get("models") for each in heartbeats(own_redis).values()))
        site.run("workers", "drain", "large")
        cut = site.http.post("completions", json=body).json()
        assert cut["usage"]["completion_tokens"] < 200
        assert "no worker had the memory" in site.record(cut["id"])["notes"][0]
        site.run("workers", "resume", "large")
        whole = site.http.post("completions", json=body).json()
        assert (workers_tried(whole), whole["usage"]["completion_tokens"]) == (["small", "large"], 200)
        assert whole["choices"][0]["text"].startswith(cut["choices"][0]["text"].rstrip("\ufffd"))

        # One user fills what the large worker lets them, which also makes the small one the first choice.
        endless = {"model": "slim", "prompt": [1] * 1100, "max_tokens": 2000, "n": 32, "stream": True}
        endless["logit_bias"] = {"1": 100}
        for _ in range(6):
            streams.enter_context(site.http.stream("POST", "completions", json=endless)).raise_for_status()
        eventually(lambda: heartbeats(own_redis)["large"]["jobs"] == 6)
        assert "holds 6 requests of yours" in ask("slim", 1500)["error"]["message"]
        assert workers_tried(ask("wide", 1, key=site.new_key())) == ["small", "large"]
