"""Real workers, each with a data folder of its own, and a hybrid model with random weights."""

import pytest

from tests.fleet.cluster import heartbeats, is_serving
from tests.fleet.streams import Stream
from tests.support import tiny
from tests.support.deployment import Deployment
from tests.support.waiting import eventually

RULES = "".join(f"Rule {number}: be careful.\n" for number in range(80))
TEAM = """
from hosting.accounts.editing import edit_team
from hosting.accounts.models import ApiKey, Team
edit_team(team := Team(), {"name": "red", "members": ["ann", "bob"], "shared_cache": True})
ApiKey.objects.filter(user__username__in=["ann", "bob"]).update(team=team)
"""


def conversation(turns, question="Why?"):
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": question}]
    return messages + [
        {"role": role, "content": "Go on."} for _ in range(turns) for role in ("assistant", "user")
    ]


def test_a_conversation_is_read_once_wherever_it_goes(checkpoints, tmp_path, own_redis):
    models = {"m": tiny.build(checkpoints, "hybrid")}
    with Deployment(tmp_path, models, redis_url=own_redis.url, silence_seconds=3, speculate=False) as site:

        def start(name):
            return site.start_worker(name, home=tmp_path / name)

        def await_workers():
            eventually(
                lambda: sum(is_serving(each, "m") for each in heartbeats(own_redis).values()) == 2, 180
            )

        def drain(name):
            site.sql("UPDATE workers_worker SET drained_at = CASE name WHEN ? THEN '2026-01-01' END", name)

        def ask(messages, key=None):
            reply = site.client(key, site.gateways[-1]).chat.completions.create(
                model="m", messages=messages, max_tokens=4, temperature=0, logprobs=True
            )
            return site.record(reply.id) | {
                "scores": [each.logprob for each in reply.choices[0].logprobs.content]
            }

        def assert_hit(record, worker):
            assert (record["worker"], record["cache_miss"]) == (worker, "")
            assert record["cached_tokens"] > len(RULES)

        workers = {name: start(name) for name in "ab"}
        site.start_gateway()
        site.sql("UPDATE catalog_servedmodel SET pinned = true")
        await_workers()
        home = ask(conversation(0))["worker"]
        (other,) = workers.keys() - {home}

        site.start_gateway()  # It has routed nothing, and must still send subagents after their parent.
        for record in (ask(conversation(0, f"Errand {number}")) for number in range(6)):
            assert (record["worker"], record["cached_tokens"] > len(RULES)) == (home, True)

        drain(home)
        assert_hit(moved := ask(conversation(1)), other)
        cold = ask(conversation(1), site.new_key())
        assert cold["cached_tokens"] == 0
        assert moved["scores"] == pytest.approx(cold["scores"], abs=2e-4)

        ann, bob = site.new_key("ann"), site.new_key("bob")
        site.run("manage", "shell", "-c", TEAM)
        assert ask(conversation(0, "Ann asks."), ann)["cached_tokens"] == 0
        workers[other].stop()  # Only its disk has the team's instructions now.
        workers[other] = start(other)
        await_workers()
        drain(other)
        colleague = ask(conversation(0, "Bob asks."), bob)
        assert (colleague["worker"], colleague["cached_tokens"] > len(RULES)) == (home, True)

        key = site.new_key()
        ask(conversation(0), key)
        body = {"model": "m", "messages": conversation(1), "max_tokens": 400, "ignore_eos": True}
        stream = Stream(site.gateway, key, body)
        stream.begun()
        for runner in workers[home].runners():
            runner.kill()
        workers[home].kill()
        drain("")
        record = site.record(stream.ended().id)
        assert (record["status"], record["worker"]) == ("completed", other)
        assert (record["cached_tokens"], record["cache_miss"]) == (0, "on another worker")
        assert record["missed_tokens"] == record["prompt_tokens"]
