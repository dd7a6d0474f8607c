"""Registrations that share a runner: their replies, their caches and their memory."""

import itertools

import pytest
from msgspec.structs import replace

from inference.events import Declined, PromptScores
from inference.jobs import Chat
from inference.pipe import Join, Leave
from inference.runner.process.seats import Seats
from tests.runner.rigs import PLENTY, Rig, assert_same_output, raw
from tests.runner.test_fusion import EXPERTS
from tests.support import adapters, drafters, tiny, vision
from tests.support.waiting import eventually

_numbers = itertools.count()
DETAILED = {"max_tokens": 12, "top_logprobs": 0}


class SharedRig(Rig):
    def __enter__(self):
        self.seats, self.numbers = Seats(self.intake, self.inbox, self.vitals), {}
        return self

    def __exit__(self, *_):
        for adapter in list(self.model.adapters.sizes):  # Other tests get the same model.
            self.model.adapters.remove(adapter)

    def join(self, adapter=None, **fields):
        spec = replace(
            self.spec, adapter=adapter and str(adapter), **{"name": f"seat-{next(_numbers)}"} | fields
        )
        self.numbers[spec] = next(_numbers)
        self.seats.obey(Join(self.numbers[spec], spec))
        eventually(lambda: self.report(spec) and (self.inbox.has_news or self.report(spec).status.error))
        self.settle()
        return spec

    def report(self, spec):
        return self.heartbeats and self.heartbeats[-1].seats.get(self.numbers[spec])

    def ask(self, spec, prompt, **fields):
        return self.submit(replace(self.job(prompt, sampling=self.endless, **DETAILED | fields), model=spec))


def alone(base, adapter, prompt, spec=(), **fields):
    rig = Rig(base, dict(spec) | ({"adapter": str(adapter)} if adapter else {}), prefix_cache_gb=0)
    return rig.run(prompt, sampling=rig.endless, **DETAILED | fields)


@pytest.mark.parametrize(("kind", "changes"), [("hybrid", EXPERTS), ("unbatchable", {})])
def test_each_reply_is_its_adapters_alone_also_when_speculated(checkpoints, tmp_path, passes, kind, changes):
    base = tiny.build(checkpoints, kind, **changes)
    folders = [adapters.lora(base, tmp_path / str(rank), seed=rank, rank=rank, size=0.2) for rank in (2, 4)]
    expected = [alone(base, each, raw(70)) for each in (*folders, None)]
    assert len({tuple(each.tokens) for each in expected}) == 3
    with SharedRig(base, speculate=True) as rig:
        specs = [*map(rig.join, folders), rig.spec]
        passes.clear()
        for _ in range(2):  # The second time, there are prefixes to reuse and replies to draft from.
            replies = rig.finish(*(rig.ask(spec, raw(70)) for spec in specs))
            for reply, own in zip(replies, expected, strict=True):
                assert_same_output(reply, own)
                assert reply.events[0].revision == own.events[0].revision
    assert max(map(len, passes)) == (3 if kind == "hybrid" else 1)
    assert any(step.drafted for reply in replies for step in reply.steps) == (kind == "hybrid")


def test_adapters_share_quantized_kv_and_its_prefixes(checkpoints, tmp_path):
    base, quantized = tiny.build(checkpoints, "attention", head_dim=64), {"kv_bits": 8}
    folders = [adapters.lora(base, tmp_path / str(rank), seed=rank, rank=rank, size=0.1) for rank in (2, 4)]
    expected = [alone(base, each, raw(70), quantized).tokens for each in folders]
    with SharedRig(base, quantized) as rig:
        specs = list(map(rig.join, folders))
        for cached in (0, 69):
            replies = rig.finish(*(rig.ask(spec, raw(70)) for spec in specs))
            assert [(each.tokens, each.cached_tokens) for each in replies] == [(x, cached) for x in expected]


def test_files_that_change_never_serve_under_their_old_digest(rig, tmp_path):
    base = rig.checkpoint.folder
    with SharedRig(base) as rig:
        old = rig.join(adapters.lora(base, tmp_path, seed=1))
        (before,) = rig.finish(rig.ask(old, raw(70)))
        new = rig.join(adapters.lora(base, tmp_path, seed=2))
        kept, changed = rig.finish(rig.ask(old, raw(70)), rig.ask(new, raw(70)))
        assert_same_output(kept, before)
        assert_same_output(changed, alone(base, tmp_path, raw(70)))
        assert (kept.cached_tokens, changed.cached_tokens) == (69, 0)

        rig.allow(100)
        rig.settle()
        late = rig.join(adapters.lora(base, tmp_path, seed=3))  # It waits for memory, with its files open.
        adapters.lora(base, tmp_path, seed=4)
        rig.allow(PLENTY)
        rig.settle()
        assert "changed while they were read" in rig.report(late).status.error
        assert len(rig.model.adapters.sizes) == 2


def test_a_trained_drafter_serves_adapters_too(checkpoints, tmp_path):
    base, draft = drafters.eagle(checkpoints)
    folder = adapters.lora(base, tmp_path, keys=["model.embed_tokens", "lm_head", "mlp.up_proj"])
    with SharedRig(base, {"draft": str(draft)}, speculate=True) as rig:
        replies = rig.finish(rig.ask(rig.join(folder), raw(20)), rig.ask(rig.spec, raw(20)))
    for reply, adapter in zip(replies, (folder, None), strict=True):
        assert_same_output(reply, alone(base, adapter, raw(20)))


def test_a_picture_is_read_with_its_adapter(checkpoints, tmp_path):
    base, chat = vision.build(checkpoints, "qwen3_5"), Chat((vision.message("Look:", vision.noise(1)),))
    with SharedRig(base) as rig:
        (reply,) = rig.finish(rig.ask(rig.join(folder := adapters.lora(base, tmp_path)), chat))
    assert_same_output(reply, alone(base, folder, chat))


def test_a_prompt_that_is_read_apart_is_scored_by_its_adapter(rig, tmp_path):
    def scores(reply):
        return [each.logprob for event in reply.of(PromptScores) for each in event.logprobs]

    folder = adapters.lora(base := rig.checkpoint.folder, tmp_path)
    with SharedRig(base) as rig:
        (reply,) = rig.finish(rig.ask(rig.join(folder), raw(20), echo=True))
    assert scores(reply) == pytest.approx(scores(alone(base, folder, raw(20), echo=True)), abs=2e-4)
    assert scores(reply) != pytest.approx(scores(alone(base, None, raw(20), echo=True)), abs=2e-4)


def test_no_prefix_crosses_adapters_in_memory_or_on_disk(rig, tmp_path):
    def cached(rig, spec):
        return rig.finish(rig.ask(spec, raw(300), max_tokens=1))[0].cached_tokens

    base, home = rig.checkpoint.folder, str(tmp_path / "home")
    one, other, late = (adapters.lora(base, tmp_path / str(seed), seed=seed) for seed in range(3))
    with SharedRig(base, home=home) as rig:
        specs = [rig.join(one), rig.join(other), rig.join(one)]
        assert [cached(rig, spec) for spec in specs] == [0, 0, 299]
        assert len(rig.model.adapters.sizes) == 2
        rig.engine.close()
    with SharedRig(base, home=home) as rig:
        assert [cached(rig, spec) for spec in (rig.spec, rig.join(late), rig.join(other))] == [0, 0, 299]


def test_an_adapter_comes_and_goes_under_a_running_reply(rig, tmp_path):
    base = rig.checkpoint.folder
    stays, goes = (adapters.lora(base, tmp_path / str(seed), seed=seed, rank=seed) for seed in (2, 3))
    with SharedRig(base) as rig:
        reply = rig.ask(rig.join(stays), raw(9), max_tokens=40)
        held = rig.model.adapters.bytes
        rig.until(lambda: len(reply.steps) > 5)
        rig.seats.obey(Join(-1, visitor := replace(rig.spec, name="visitor", adapter=str(goes))))
        eventually(lambda: rig.inbox.has_news)
        rig.until(lambda: len(reply.steps) > 20)
        assert rig.model.adapters.bytes > held
        rig.seats.obey(Leave(-1))
        rig.finish(reply)
        assert rig.model.adapters.bytes == held
        assert rig.ask(visitor, raw(9)).of(Declined)
    assert_same_output(reply, alone(base, stays, raw(9), max_tokens=40))


def test_an_adapter_waits_for_its_memory_and_fails_if_it_can_never_have_it(rig, tmp_path):
    folder = adapters.lora(rig.checkpoint.folder, tmp_path)
    with SharedRig(rig.checkpoint.folder) as rig:
        rig.allow(100, ceiling=100)
        rig.settle()
        assert "raise RUSSET_MEMORY_GB" in rig.report(rig.join(folder)).status.error
        rig.allow(100)
        rig.settle()
        spec = rig.join(folder)
        wanted = rig.heartbeats[-1].wanted_bytes
        assert (rig.report(spec).status.state, rig.model.adapters.bytes) == ("loading", 0)
        rig.allow(wanted - rig.model.weights_bytes, PLENTY)
        rig.settle()
        assert (rig.report(spec).status.state, rig.heartbeats[-1].status.weights_bytes) == ("ready", wanted)


def test_each_registration_keeps_its_context_limit_and_template(rig):
    with SharedRig(rig.checkpoint.folder) as rig:
        short, terse = rig.join(context_limit=30), rig.join(chat_template="{{ messages[-1].content }}")
        assert rig.ask(short, raw(40)).problem.code == "context_length_exceeded"
        replies = rig.finish(*(rig.ask(spec, "Hello", max_tokens=1) for spec in (terse, rig.spec)))
        assert replies[0].events[0].prompt_tokens < replies[1].events[0].prompt_tokens
        assert rig.report(rig.join(chat_template="{% if")).status.state == "failed"
