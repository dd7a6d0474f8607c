"""`--draft`: a network guesses, its KV goes wherever the model's goes, and no reply changes."""

import random
import shutil
from itertools import takewhile

import mlx.core as mx
import pytest

from inference.jobs import ModelSpec, RawPrompt
from inference.runner.decoding.drafts import trained
from inference.runner.executor.drafts import drafting as drafting_module
from inference.runner.executor.drafts import source
from inference.runner.executor.executor import Executor
from inference.runner.models.checkpoint import Checkpoint, LoadError
from tests.runner import test_mixtures
from tests.runner.rigs import Process, Rig, raw, resumed
from tests.runner.speculating import Oracle, linear, speculating
from tests.runner.test_verifier import assert_same_steps, random_job
from tests.support import drafters, heads, tiny

OFF = {"draft": "off"}
ENDLESS = {"ignore_eos": True}
WARM = ENDLESS | {"temperature": 1.0}


def drafting(folder, draft, *others, **settings):
    """With no drafter that copies, so that every accepted token is the draft's."""
    rig = speculating(folder, spec={"draft": draft and str(draft)}, **settings)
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


@pytest.fixture
def totals(monkeypatch):
    """By the tokens that it follows, each guess's log-sum of logits. It shows errors that an argmax hides."""
    made, draft, guess = {}, trained.TrainedDrafter.draft, Executor.guess
    before = {}

    def note_tokens(self, lengths):
        before.update({each.id: tuple(each.tokens()) for each in lengths})
        return draft(self, lengths)

    def note_logits(self, last_tokens, lengths, draw):
        def noting(logits, ids, ahead):
            for id, total in zip(ids, logits.logsumexp(-1).tolist(), strict=True):
                made.setdefault(before[id], {})[ahead] = total
            return draw(logits, ids, ahead)

        return guess(self, last_tokens, lengths, noting)

    monkeypatch.setattr(trained.TrainedDrafter, "draft", note_tokens)
    monkeypatch.setattr(Executor, "guess", note_logits)
    return made


def assert_as_in_mlx_vlm(reference, rig, totals, before, guessed):
    assert guessed == reference.guess(before, len(guessed), banned=rig.prompter.eos_ids)
    ours = list(totals.get(tuple(before), {}).values())  # DFlash 2 shows no logits.
    assert ours[: len(guessed)] == pytest.approx(reference.totals[: len(guessed)], abs=1e-4)


def pair(checkpoints, model, draft):
    if model == "trained":
        return drafters.PAIRS[draft](checkpoints)
    return tiny.build(checkpoints, model), tiny.build(checkpoints, draft)


@pytest.mark.parametrize(
    "kinds",
    [
        ("attention", "hybrid"),
        ("hybrid", "sliding"),
        *(("trained", name) for name in ("qwen", "eagle3", "dspark", "assistant")),
    ],
)
def test_replies_are_the_same_in_a_crowded_batch(checkpoints, drafts, kinds):
    folder, draft = pair(checkpoints, *kinds)
    pick, rig, plain = random.Random(str(kinds)), drafting(folder, draft, batch_size=3), Rig(folder, OFF)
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


@pytest.mark.parametrize("name", drafters.PAIRS)
def test_a_drafter_guesses_what_mlx_vlm_does(checkpoints, drafts, totals, monkeypatch, name):
    """In a batch, beside another drafter's runs, when it has fallen behind, and from a cached prefix."""
    monkeypatch.setattr(drafting_module, "LONGEST_SHARED_LAG", 4)
    monkeypatch.setattr(drafting_module, "LONGEST_LAG", 9)
    folder, draft = drafters.PAIRS[name](checkpoints)
    plain, options = Rig(folder, OFF), {"max_tokens": 14, "sampling": ENDLESS}
    expected = [plain.run(raw(length, start=length), **options) for length in (1, 30)]
    expected.append(plain.run(raw(14), max_tokens=8, sampling=WARM))
    oracle = Oracle(expected)
    oracle.chances = lambda sequence, most: [1.0] * 5 * (sequence.length % 14 > 7)
    rig = drafting(folder, draft, oracle)
    replies = rig.finish(*(rig.submit(each.job) for each in expected))
    assert [each.tokens for each in replies] == [each.tokens for each in expected]

    rig.engine._speculator.drafters.remove(oracle)
    said = RawPrompt((*raw(30, 30).prompt, *replies[1].tokens, 5))
    later = rig.run(said, max_tokens=4, sampling=ENDLESS)
    assert later.cached_tokens >= 42
    assert later.tokens == plain.run(later.job).tokens
    greedy = [each for each in drafts if each[0][:14] != list(raw(14).prompt)]
    assert len(drafts) > len(greedy) > 6
    reference = drafters.Reference(folder, draft or folder)
    for before, guessed in greedy[:: len(greedy) // 3] + greedy[-1:]:
        assert_as_in_mlx_vlm(reference, rig, totals, before, guessed)


@pytest.mark.parametrize("name", ["eagle3", "dspark"])
def test_a_reduced_vocabulary_is_drawn_from_with_the_models_noise(checkpoints, drafts, name):
    """At this temperature only the noise counts, so a token that the draft has is nearly always guessed."""
    folder, draft = drafters.PAIRS[name](checkpoints)
    reply = drafting(folder, draft).run(raw(5), max_tokens=30, sampling=ENDLESS | {"temperature": 1000.0})
    text = [*raw(5).prompt, *reply.tokens]
    firsts = [(guessed[0], text[len(before)]) for before, guessed in drafts]
    assert all(guess % 2 for guess, _ in firsts)
    assert sum(guess == token for guess, token in firsts) >= 0.9 * sum(token % 2 for _, token in firsts) > 2


@pytest.mark.parametrize("name", ["glm", "eagle3", "dflash"])
def test_a_prefix_can_still_be_cut_at_any_token(checkpoints, drafts, totals, name):
    folder, draft = drafters.PAIRS[name](checkpoints)
    rig = drafting(folder, draft)
    rig.run(raw(60), max_tokens=2)
    later = rig.run(RawPrompt((*raw(40).prompt, 3)), max_tokens=4, sampling=ENDLESS)
    assert later.cached_tokens in (39, 40)
    before, guessed = next(each for each in drafts if len(each[0]) == 42)
    assert_as_in_mlx_vlm(drafters.Reference(folder, draft or folder), rig, totals, before, guessed)


@pytest.mark.parametrize("name", ["qwen", "glm", "nemotron", "ling", "eagle3"])
def test_rows_share_a_heads_passes(checkpoints, name):
    assert drafting(*drafters.PAIRS[name](checkpoints)).model.draft._grouped


@pytest.mark.parametrize("name", ["glm", "dflash", "assistant"])
def test_any_mixture_of_pauses_and_failovers_gives_the_solo_replies(checkpoints, drafts, tmp_path, name):
    folder, draft = drafters.PAIRS[name](checkpoints)
    pick, alone, solos = random.Random(name), Rig(folder, OFF, prefix_cache_gb=0), []
    for _ in range(6):
        solos.append(alone.run(test_mixtures.random_job(alone, pick, solos)))
    mixture = test_mixtures.Mixture(drafting(folder, draft, batch_size=3, home=str(tmp_path)), pick, solos)
    mixture.run()
    mixture.rig.engine.close()
    assert drafts
    for reply, solo, given in mixture.attempts:
        for choice, earlier in enumerate(given):
            steps = earlier + reply.choice(choice)
            assert_same_steps(
                steps, solo.choice(choice)[: len(steps) if reply in mixture.cancelled else None]
            )


def test_a_head_that_cannot_load_is_left_out_unless_it_was_asked_for(checkpoints, tmp_path, caplog):
    folder = shutil.copytree(heads.qwen(checkpoints), tmp_path / "broken")
    mx.save_safetensors(str(folder / "model-mtp.safetensors"), {"mtp.fc.weight": mx.zeros((3, 3))})
    rig = speculating(folder)
    assert not rig.model.draft
    assert rig.run(raw(5), max_tokens=2).tokens
    assert "model is served without the head that its checkpoint carries: Missing" in caplog.text
    with pytest.raises(LoadError, match="does not suit model: Missing"):
        drafting(folder, folder)


def test_without_the_extra_only_qwens_head_is_used(checkpoints, monkeypatch, caplog):
    def opened(folder, draft):
        return source.DraftSource.open(Checkpoint.fetch(ModelSpec("model", str(folder), draft=draft)))

    qwen, glm, (llama, eagle) = (
        heads.qwen(checkpoints),
        drafters.glm(checkpoints),
        drafters.eagle(checkpoints),
    )
    monkeypatch.setattr(source, "find_spec", lambda name: None)
    assert opened(qwen, None)
    assert not opened(qwen, "off")
    assert not opened(glm, None)
    assert "russet[full]" in caplog.text
    with pytest.raises(LoadError, match=r"needs the extra russet\[full\]"):
        opened(llama, str(eagle))


def test_a_runner_leaves_out_a_head_that_does_not_fit(checkpoints, capfd):
    folder = heads.qwen(checkpoints)
    alone, both = (Rig(folder, spec).model.weights_bytes for spec in (OFF, {}))
    with Process(folder, budget=both + 1000) as runner:
        assert runner.load().heartbeats[-1].status.weights_bytes == alone < both
    assert "served without the head that its checkpoint carries: it needs" in capfd.readouterr().err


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


@pytest.mark.parametrize(("name", "cached"), [("qwen", 299), ("eagle3", 298), ("dflash", 299)])
def test_a_restart_finds_the_drafts_kv_on_disk(checkpoints, drafts, tmp_path, name, cached):
    folder, draft = drafters.PAIRS[name](checkpoints)
    replies = []
    for _ in range(2):
        rig = drafting(folder, draft, home=str(tmp_path))
        replies.append(rig.run(raw(300), max_tokens=4, sampling=ENDLESS))
        rig.engine.close()
    assert [each.cached_tokens for each in replies] == [0, cached]
    assert drafts
    assert drafts[: len(drafts) // 2] == drafts[len(drafts) // 2 :]


def test_a_runner_loads_a_quantized_head(checkpoints):
    folder = heads.qwen(checkpoints, experts=4)
    head = heads.split_off(folder)
    with Process(folder, {"draft": str(heads.quantized(head))}) as runner:
        reply = runner.load().run(raw(9), max_tokens=8)
        weights_bytes = runner.heartbeats[-1].status.weights_bytes
    assert reply.tokens == Rig(folder, OFF).run(reply.job).tokens
    assert Rig(folder, OFF).model.weights_bytes < weights_bytes < drafting(folder, head).model.weights_bytes


def test_a_mismatch_is_refused_by_name(checkpoints, tmp_path):
    llama, qwen = tiny.build(checkpoints, "attention"), heads.qwen(checkpoints)
    bare, head = heads.qwen(checkpoints, head=False), heads.split_off(qwen)
    deep_eagle = drafters.eagle(checkpoints, "qwen3", eagle_aux_hidden_state_layer_ids=[1, 2, 4])[1]

    def edited(folder, name, old, new):
        copy = shutil.copytree(folder, tmp_path / str(len(list(tmp_path.iterdir()))))
        (copy / name).write_text((copy / name).read_text().replace(old, new))
        return copy

    for model, draft, why in [
        (llama, edited(llama, "tokenizer.json", "<tool_call>", "<call>"), "is '<call>' in the draft"),
        (llama, head, "a head for qwen3_5, and the model is llama"),
        (qwen, edited(head, "config.json", '"hidden_size": 32', '"hidden_size": 64'), "hidden_size is 64"),
        (qwen, edited(head, "config.json", "qwen3_5_mtp", "deepseek_v4_mtp"), "of type deepseek_v4_mtp"),
        (llama, deep_eagle, "reads layer 3, and the model has 2 layers"),
        (llama, drafters.PAIRS["dflash"](checkpoints)[1], "num_hidden_layers is 4, not 2"),
        (llama, drafters.assistant(checkpoints)[1], "an assistant for gemma4, and the model is llama"),
        (bare, bare, "lacks its head's weights"),
        (llama, tiny.build(checkpoints, "padded"), "its architecture cannot"),
        (tiny.build(checkpoints, "padded"), llama, "the model's architecture cannot"),
    ]:
        with pytest.raises(LoadError) as refusal:
            Rig(model, {"draft": str(draft)})
        assert f"The draft {draft} does not suit model: " in str(refusal.value)
        assert why in str(refusal.value)
