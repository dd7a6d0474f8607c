"""The memory policy against simulated runners whose orders and heartbeats arrive late."""

import random
from collections import deque
from dataclasses import replace

import pytest

from inference.host.allowances import plan_allowances
from inference.host.residency import plan_residency
from inference.host.usage import RunnerUsage

BUDGET = 100
TURN = 30
PATIENCE = 1500


class Model:
    """A model and its runner. A job is (KV size, arrival time)."""

    def __init__(self, name, size, pinned):
        self.name, self.size, self.pinned = name, size, pinned
        self.held, self.queue, self.running = [], [], []
        self.waiting_since = 0
        self.restart()

    def restart(self):
        """Queued jobs stay, as the gateway replays them."""
        assert not self.running, "a model was evicted while it was generating"
        self.orders, self.heartbeats = deque(), deque()
        self.sent = self.applied = self.cache = self.loaded_at = self.used_at = 0
        self.loaded = self.held_back = False
        self.heard = RunnerUsage(name=self.name, ready=False)

    @property
    def needed(self):
        return self.size * self.loaded + sum(kv for kv, _ in self.running)

    def step(self, now, chance):
        if not self.queue and not self.running:
            self.waiting_since = now
        if not self.held_back:
            self.queue, self.held = self.queue + self.held, []
        if self.orders and chance.random() < 0.5:
            self.applied = self.orders.popleft()
        if self.running and chance.random() < 0.4:
            self.cache += self.running.pop(chance.randrange(len(self.running)))[0]
            self.used_at = now
        if not self.loaded and self.applied >= self.size:
            self.loaded, self.loaded_at = True, now
        while self.loaded and self.queue and self.needed + self.queue[0][0] <= self.applied:
            self.running.append(self.queue.pop(0))
            self.waiting_since = now
        self.cache = max(0, min(self.cache, self.applied - self.needed))
        self.heartbeats.append(self.heartbeat())
        while self.heartbeats and (len(self.heartbeats) > 3 or chance.random() < 0.6):
            self.heard = self.heartbeats.popleft()

    def heartbeat(self):
        wanted = self.needed + self.queue[0][0] if self.queue else 0
        return RunnerUsage(
            name=self.name,
            weights=self.size * self.loaded,
            kv=self.needed - self.size * self.loaded,
            cache=self.cache,
            wanted=wanted if self.loaded else self.size * bool(self.queue or self.pinned),
            applied=self.applied,
            ready=self.loaded,
            running=bool(self.running),
        )

    def usage(self, now):
        return replace(
            self.heard,
            weights=self.size if self.heard.ready else self.sent,
            allowance=self.sent,
            pinned=self.pinned,
            busy=bool(self.queue or self.running),
            in_time_slice=not self.heard.ready or now < self.loaded_at + TURN,
            loaded_at=self.loaded_at,
            used_at=self.used_at,
            waiting_since=self.waiting_since,
        )


def apply_policy(models, now):
    usages = [model.usage(now) for model in models.values()]
    plan = plan_residency(BUDGET, usages)
    for usage in usages:
        models[usage.name].held_back = usage in plan.hold_back
    for usage in plan.evict:
        assert not usage.pinned
        models[usage.name].restart()
    if not plan.evict:
        for name, allowance in plan_allowances(BUDGET, usages, plan.promised).items():
            models[name].sent = allowance
            models[name].orders.append(allowance)


@pytest.mark.parametrize("seed", [0, 1, 14, 22, 26, 52, 54, 80])
def test_the_budget_holds_and_nobody_starves_under_endless_demand(seed):
    chance = random.Random(seed)
    models = {name: Model(name, chance.randint(5, 65), pinned=False) for name in "abcd"[: 2 + seed % 3]}
    models["p"] = Model("p", 15, pinned=True)
    rates = {name: chance.choice([0.02, 0.2, 1]) for name in models}
    for now in range(2 * PATIENCE):
        for model in models.values():
            jobs = model.held + model.queue + model.running
            assert all(now - arrival < PATIENCE for _, arrival in jobs)
            if len(jobs) < 4 and chance.random() < rates[model.name]:
                model.held.append((chance.randint(1, 85 - model.size), now))
            model.step(now, chance)
        apply_policy(models, now)
        assert sum(max([m.applied, *m.orders, m.needed + m.cache]) for m in models.values()) <= BUDGET
