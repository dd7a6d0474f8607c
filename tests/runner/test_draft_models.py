"""`--draft`: a small model or a head guesses, its KV goes wherever the model's goes, and no reply changes."""

import json
import random
import shutil
from itertools import takewhile

import mlx.core as mx
import pytest

from inference.jobs import RawPrompt
from inference.runner.decoding.drafts import trained
from inference.runner.executor import drafting as drafting_module
from inference.runner.models.checkpoint import LoadError
from tests.runner.rigs import Process, Rig, raw, resumed
from tests.runner.speculating import Oracle, linear, speculating
from tests.runner.test_verifier import assert_same_steps, random_job
from tests.support import heads, tiny

ENDLESS = {"ignore_eos": True}
WARM = ENDLESS | {"temperature": 1.0}


def drafting(folder, draft, *others, **settings):
    """With no drafter that copies, so that every accepted token is the draft's."""
    rig = speculating(folder, spec={"draft": str(draft)}, **settings)
    speculator = rig.engine._speculator
    speculator.drafters = [speculator.drafters[-1], *others]
    return rig


@pytest.fixture
def drafts(monkeypatch):
    """Every draft that is made, after the tokens that it follows."""
    made, draft = [], trained.TrainedDrafter.draft

    def spy(self, lengths):
        result = draft(self, lengths)
        made.extend((each.tokens(), tokens.tolist()) for each, tokens in zip(lengths, result, strict=True))
        return result

    monkeypatch.setattr(trained.TrainedDrafter, "draft", spy)
    return made


def pair(checkpoints, model, draft):
    if model == "qwen":
        folder = heads.qwen(checkpoints, experts=4)
        return folder, folder
    return tiny.build(checkpoints, model), tiny.build(checkpoints, draft)


@pytest.mark.parametrize("kinds", [("attention", "hybrid"), ("hybrid", "sliding"), ("qwen", "head")])
def test_replies_are_the_same_in_a_crowded_batch(checkpoints, drafts, kinds):
    folder, draft = pair(checkpoints, *kinds)
    pick, rig, plain = random.Random(str(kinds)), drafting(folder, draft, batch_size=3), Rig(folder)
    replies = []
    for _ in range(4):
        replies.append(rig.submit(random_job(rig, pick)))
        rig.advance()
    rig.finish(*replies)
    assert drafts
    for reply in replies:
        expected = plain.run(reply.job)
        for choice in range(reply.job.choices):
            assert_same_steps(reply.choice(choice), expected.choice(choice))


@pytest.mark.parametrize("kind", ["attention", "sliding", "hybrid"])
def test_a_model_as_its_own_draft_is_always_right(checkpoints, drafts, kind):
    """Which it is only if its KV is right: when sampling, after a pause, a failover and a cached prefix."""
    folder = tiny.build(checkpoints, kind)
    rig = drafting(folder, folder, batch_size=2)
    options = {"sampling": WARM, "max_tokens": 30}
    replies = [rig.submit(raw(length), flex=True, **options) for length in (1, 245)]
    rig.until(lambda: all(len(reply.steps) > 3 for reply in replies))
    replies.append(rig.run(raw(9, start=3), **options))  # The others stand aside for it.
    rig.finish(*replies)
    replies.append(drafting(folder, folder).run(resumed(replies[1].job, replies[1].steps[:7])))
    said = (*raw(245).prompt, *replies[1].tokens, 5)
    later = rig.run(RawPrompt(said), **options)
    assert later.cached_tokens >= 245 + 29

    texts = [[*each.job.input.prompt, *each.tokens] for each in (*replies[:3], later)]
    assert len(drafts) > 10
    for before, draft in drafts:
        # Only its first guess knows that the reply may not end.
        guess = before + list(takewhile(lambda token: token not in rig.prompter.eos_ids, draft))
        assert any(text[: len(guess)] == guess[: len(text)] for text in texts if len(text) > len(before))
    assert sum(step.drafted for step in later.steps) > 20


def reference_draft(folder, tokens, count):
    """What mlx-vlm's own head guesses, computed with no cache."""
    from mlx_lm.utils import load_model
    from mlx_vlm.speculative.drafters.qwen3_5_mtp.config import Qwen3_5MTPConfig
    from mlx_vlm.speculative.drafters.qwen3_5_mtp.qwen3_5_mtp import Qwen3_5MTPDraftModel

    model, apart = load_model(folder)[0].language_model, heads.split_off(folder)
    head = Qwen3_5MTPDraftModel(Qwen3_5MTPConfig.from_dict(json.loads((apart / "config.json").read_text())))
    head.load_weights(str(apart / "model.safetensors"))
    head.eval()
    hidden = mx.pad(model.model(mx.array([tokens[:-1]])), [(0, 0), (1, 0), (0, 0)])
    tokens = list(tokens)
    for _ in range(count):
        embeddings = model.model.embed_tokens(mx.array([tokens]))
        last = head._forward_hidden(embeddings, hidden, None, mx.arange(len(tokens))[None])[:, -1:]
        tokens.append(model.lm_head(last).argmax().item())
        hidden = mx.concatenate([hidden, last], axis=1)
    return tokens[-count:]


@pytest.mark.parametrize(("experts", "is_apart"), [(0, True), (4, False)])
def test_a_head_guesses_what_mlx_vlm_does(checkpoints, drafts, monkeypatch, experts, is_apart):
    """Also beside another drafter's runs, when it has fallen behind, and from a cached prefix."""
    monkeypatch.setattr(drafting_module, "LONGEST_SHARED_LAG", 4)
    monkeypatch.setattr(drafting_module, "LONGEST_LAG", 9)
    folder = heads.qwen(checkpoints, experts=experts)
    plain = Rig(folder)
    expected = [plain.run(raw(length, start=length), max_tokens=24, sampling=ENDLESS) for length in (1, 30)]
    oracle = Oracle(expected)
    oracle.chances = lambda sequence, most: [1.0] * 5 * (sequence.length % 14 > 7)
    rig = drafting(folder, heads.split_off(folder) if is_apart else folder, oracle)
    replies = rig.finish(*(rig.submit(each.job) for each in expected))
    assert [each.tokens for each in replies] == [each.tokens for each in expected]
    rig.engine._speculator.drafters.remove(oracle)
    later = rig.run(RawPrompt((*raw(30, 30).prompt, *replies[1].tokens, 5)), max_tokens=6, sampling=ENDLESS)
    assert later.cached_tokens >= 53
    assert len(drafts) > 6
    for before, draft in drafts[:: len(drafts) // 4] + drafts[-1:]:
        assert draft == reference_draft(folder, before, len(draft))


def test_a_draft_that_is_always_wrong_is_seldom_asked(checkpoints, drafts):
    folder = heads.qwen(checkpoints)
    rig = speculating(folder, spec={"draft": str(folder)}, prices=linear(0.3, 0.1))
    assert len(rig.run(raw(5), sampling=rig.endless, max_tokens=120).tokens) == 120
    assert 0 < len(drafts) < 20


def test_its_weights_and_kv_are_in_the_budget(checkpoints):
    folder = tiny.build(checkpoints, "attention")
    plain, both = Rig(folder), drafting(folder, folder)
    assert both.model.weights_bytes == 2 * plain.model.weights_bytes
    both.allow(plain.model.footprint.bytes(512), ceiling=plain.model.footprint.bytes(512))
    assert both.run(raw(200), max_tokens=2).tokens
    assert both.run(raw(300), max_tokens=2).problem.code == "context_length_exceeded"


def test_a_restart_finds_the_heads_kv_on_disk(checkpoints, drafts, tmp_path):
    folder = heads.qwen(checkpoints)
    replies = []
    for _ in range(2):
        rig = drafting(folder, folder, home=str(tmp_path))
        replies.append(rig.run(raw(300), max_tokens=4, sampling=ENDLESS))
        rig.engine.close()
    assert [each.cached_tokens for each in replies] == [0, 299]
    assert drafts
    assert drafts[: len(drafts) // 2] == drafts[len(drafts) // 2 :]


def test_a_runner_loads_a_quantized_head(checkpoints):
    folder = heads.qwen(checkpoints, experts=4)
    head = heads.split_off(folder)
    with Process(folder, {"draft": str(heads.quantized(head))}) as runner:
        reply = runner.load().run(raw(9), max_tokens=8)
        weights_bytes = runner.heartbeats[-1].status.weights_bytes
    assert reply.tokens == Rig(folder).run(reply.job).tokens
    assert Rig(folder).model.weights_bytes < weights_bytes < drafting(folder, head).model.weights_bytes


def test_a_mismatch_is_refused_by_name(checkpoints, tmp_path):
    llama, qwen = tiny.build(checkpoints, "attention"), heads.qwen(checkpoints)
    bare, head = heads.qwen(checkpoints, head=False), heads.split_off(qwen)

    def edited(folder, name, old, new):
        copy = shutil.copytree(folder, tmp_path / str(len(list(tmp_path.iterdir()))))
        (copy / name).write_text((copy / name).read_text().replace(old, new))
        return copy

    for model, draft, why in [
        (llama, edited(llama, "tokenizer.json", "<tool_call>", "<call>"), "is '<call>' in the draft"),
        (llama, head, "a head for Qwen3.5 or Qwen3-Next, and the model is llama"),
        (qwen, edited(head, "config.json", '"hidden_size": 32', '"hidden_size": 64'), "hidden_size is 64"),
        (qwen, edited(head, "config.json", "qwen3_5_mtp", "deepseek_v4_mtp"), "of type deepseek_v4_mtp"),
        (bare, bare, "has no mtp.* weights"),
        (llama, tiny.build(checkpoints, "padded"), "its architecture cannot"),
        (tiny.build(checkpoints, "padded"), llama, "the model's architecture cannot"),
    ]:
        with pytest.raises(LoadError) as refusal:
            Rig(model, {"draft": str(draft)})
        assert f"The draft {draft} does not suit model: " in str(refusal.value)
        assert why in str(refusal.value)
