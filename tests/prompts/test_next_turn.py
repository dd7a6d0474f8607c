"""A conversation that comes back costs little, and gets the same tokens and boundaries as if it were new."""

import random

import pytest
from tokenizers import AddedToken, Tokenizer

from inference.jobs import Chat, Message
from inference.runner.prompts.chat import renderer
from inference.runner.prompts.tokens import segments
from inference.runner.prompts.tokens.encoder import TextEncoder
from inference.runner.prompts.tokens.loading import load_tokenizer
from inference.runner.sandbox import CpuBudget
from tests.prompts import vocabularies
from tests.prompts.support import CONTEXT, FAMILIES, WEATHER, calling, job, prepare, result, text_of, user

PIECES = [*vocabularies.CONTROLS, "<a>", "x<", "<|im", "|>", " ", "  ", "\n", "a", "b", "Hi", "é", "_"]
# Shows reasoning only after the last question, as Qwen's templates do.
FORGETFUL = (
    "{% set ns = namespace(last=0) %}"
    "{% for m in messages %}{% if m.role == 'user' %}{% set ns.last = loop.index %}{% endif %}{% endfor %}"
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content and loop.index > ns.last %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


def session(rng, turns=3):
    messages = [Message("system", "Be brief.")] * rng.randint(0, 1)
    for turn in range(turns):
        messages += [Message("assistant", "Done.")] * bool(turn) + [
            user(rng.choice(["Go on.", f"Task {turn}"]))
        ]
        for step in range(rng.choice([0, 1, 12, 12])):
            said = {"content": rng.choice(["", "Next."]), "reasoning": rng.choice(["", "", f"Step {step}."])}
            messages += [calling('{"city": "Oslo"}', **said), result(f"{step}C " * 40)]
    return messages


@pytest.mark.parametrize("kind", vocabularies.KINDS[:3])
@pytest.mark.parametrize(
    "added",
    [
        AddedToken("<a>", rstrip=True, normalized=False),
        AddedToken("<a>", lstrip=True, normalized=False),
        AddedToken("<a>", single_word=True, normalized=False),
        AddedToken("<a>", normalized=True),
        AddedToken("x<", normalized=False),
        AddedToken("|><|im_end|>a", normalized=False),
        AddedToken("<|im_end|>\n", normalized=False),
    ],
    ids=["rstrip", "lstrip", "single word", "normalized", "overlapping", "enclosing", "longer"],
)
def test_segments_give_the_tokens_of_the_whole_text(tmp_path, monkeypatch, kind, added):
    monkeypatch.setattr(segments, "SEGMENT_CHARACTERS", 1)
    path = str(vocabularies.build(tmp_path, kind) / "tokenizer.json")
    backend = Tokenizer.from_file(path)
    backend.add_tokens([added])
    backend.save(path)
    tokenizer, rng = load_tokenizer(tmp_path, trusted=False), random.Random(0)
    encoder = TextEncoder(tokenizer, "".join([*PIECES, added.content]))
    for _ in range(150):
        text = "".join(rng.choices(PIECES, k=20))
        whole, cut = (
            tokenizer.backend_tokenizer.encode(text, add_special_tokens=False),
            rng.randint(1, len(text)),
        )
        before = sum(end <= cut for _, end in whole.offsets)
        assert encoder.encode_with_cuts(text, [cut], "scope") == (whole.ids, [before]), text


@pytest.fixture
def tokenized(small, monkeypatch):
    """Prepares a conversation for a scope, and gives the number of characters that the tokenizer saw."""
    seen, encode = [], TextEncoder._encode_segments
    monkeypatch.setattr(
        TextEncoder, "_encode_segments", lambda self, new: seen.extend(new) or encode(self, new)
    )
    prompter = small()

    def tokenized(messages, scope):
        seen.clear()
        prompter.prepare(job(Chat(tuple(messages)), cache_scope=scope), CONTEXT)
        return sum(len(segment.text) for segment in seen)

    return tokenized


HISTORY = [Message(role, f"{number} " * 600) for number in range(10) for role in ("user", "assistant")]


def test_only_what_is_new_to_its_own_scope_is_tokenized(tokenized):
    assert tokenized(HISTORY[:-1], "ann") > 20_000
    assert tokenized([*HISTORY, user("And?")], "ann") < 1_500
    assert tokenized([*HISTORY, user("And?")], "bob") > 20_000


def test_the_least_recently_used_segments_are_forgotten(tokenized, monkeypatch):
    monkeypatch.setattr(segments, "MAX_BYTES", 250_000)  # Two of these conversations fit, and three do not.
    cold = [tokenized(HISTORY, scope) for scope in ("ann", "bob", "ann", "cat", "ann", "bob")]
    assert list(map(bool, cold)) == [True, True, False, True, False, True]


@pytest.mark.parametrize("family", [*FAMILIES, None])
def test_an_excerpt_finds_the_boundaries_that_the_whole_history_has(prompters, monkeypatch, family):
    prompter = prompters(family) if family else prompters("hermes", chat_template=FORGETFUL)
    sessions = [session(random.Random(seed)) for seed in range(4 if family else 40)]
    from_excerpts = [prepare(prompter, *each, tools=(WEATHER,)).boundaries for each in sessions]
    monkeypatch.setattr(renderer, "_SHORT_HISTORY", 1_000)
    assert from_excerpts == [prepare(prompter, *each, tools=(WEATHER,)).boundaries for each in sessions]


def test_a_long_turn_has_a_boundary_before_its_first_reasoning_from_one_call(prompters, monkeypatch):
    prompter, calls, run = prompters("hermes", chat_template=FORGETFUL), [], CpuBudget.run
    monkeypatch.setattr(CpuBudget, "run", lambda *arguments: calls.append(1) or run(*arguments))
    steps = [each for n in range(30) for each in (calling("{}", reasoning="Hm." * (n > 1)), result(f"R{n}"))]
    prompt = prepare(prompter, user("Go."), *steps, tools=(WEATHER,))
    assert text_of(prompter, prompt.tokens[: prompt.boundaries[1]]).endswith(
        "R1<|im_end|><|im_start|>assistant\n"
    )
    assert len(calls) == 1
