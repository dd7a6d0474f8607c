"""`russet bench`, and how it tells a near tie from a wrong reply."""

import pytest
from django.core.management import CommandError, call_command

from inference.bench import measures, report
from inference.bench.agreement import compare
from inference.events import Logprob, Step
from tests.support import tiny
from tests.support.deployment import Deployment

SMALL = ["--prompt-tokens", "600", "--reply-tokens", "8", "--batch", "3"]


def step(token, logprob=-1.0, **rivals):
    top = tuple(Logprob(text.encode(), value) for text, value in ({token: logprob} | rivals).items())
    return Step("job#1", 0, 0, ord(token), token, (), Logprob(token.encode(), logprob, top))


@pytest.mark.parametrize(
    ("steps", "holds"),
    [
        ([step("a", -1.1), step("b")], True),
        ([step("a"), step("c")], True),
        ([step("a"), step("d")], False),
        ([step("a"), step("z")], False),
        ([step("a", -3.0), step("b")], False),
        ([step("a")], False),
    ],
    ids=["rounding", "near tie", "clear loser", "unlisted", "drift", "cut short"],
)
def test_agreement(steps, holds):
    assert compare(steps, [step("a"), step("b", c=-1.125, d=-4.0)]).holds == holds


def test_it_checks_and_times_a_registered_model(checkpoints, tmp_path):
    site = Deployment(tmp_path, {}).migrated()
    site.run("models", "add", "tiny", str(tiny.build(checkpoints, "attention")))
    lines = site.run("bench", "tiny", *SMALL).stdout.splitlines()
    table = dict(line.strip("| ").split(" | ") for line in lines)
    for check in (
        "Batched replies agree",
        "Cached reply agrees",
        "Reply from disk agrees",
        "Replayed reply agrees",
        "Speculated reply agrees",
    ):
        assert table[check].startswith("Yes")
    assert table["Copying, with speculation"].endswith("of 32 tokens were drafts")
    assert "tokens cached" in table["That prompt again"]
    assert table["Decode, 3 at once"].endswith("tokens/s")
    assert table["Memory for weights"].endswith("MiB")


@pytest.mark.django_db
def test_replies_that_differ_fail_it(checkpoints, monkeypatch, capsys):
    async def unlike(session, sizes):
        jobs = [session.job(text, 8, top_logprobs=1) for text in ("One", "Something else")]
        one, other = await session.run_together(jobs)
        return [measures._verdict("Unlike replies agree", [compare(one.steps, other.steps)])]

    monkeypatch.setattr(report, "MEASURES", [unlike])
    with pytest.raises(CommandError, match="Unlike replies agree"):
        call_command("bench", str(tiny.build(checkpoints, "attention")))
    assert "**NO**" in capsys.readouterr().out


@pytest.mark.django_db
@pytest.mark.parametrize(("arguments", "words"), [([], "has no config.json"), (["--batch", "1"], "--batch")])
def test_bad_input_gets_one_line(tmp_path, arguments, words):
    with pytest.raises(CommandError, match=words):
        call_command("bench", str(tmp_path), *arguments)
