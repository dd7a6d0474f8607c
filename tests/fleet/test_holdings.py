"""Marks name a prompt's prefixes, and a gateway's copy of a worker's marks mends itself."""

import asyncio
import random

import pytest
from msgspec.structs import replace

from inference.fleet.holdings import Holdings, KnownHoldings
from inference.jobs import Chat, Message, ModelSpec, Picture, RawPrompt, Tool
from tests.fleet.jobs import chained, job

TURNS = [f"Turn {number}. " * (number % 50 + 1) for number in range(4000)]
TOOLS = (Tool("read", "Reads. " * 300), Tool("write", "Writes. " * 300))


def test_a_long_history_has_few_marks_and_among_them_the_end_of_the_turn_before():
    before, after = (chained(job("1", *TURNS[:count])).chain for count in (3997, 3999))
    assert after.sizes[-1] > 1_000_000
    assert len(after.marks) < 500
    assert before.marks[-1] in after.marks
    assert before.affinity == after.affinity


@pytest.mark.parametrize("place", [0, 7, 150, 299])
def test_an_edit_keeps_nearly_all_marks_before_it_and_none_after(place):
    original = chained(job("1", *TURNS[:300])).chain
    edited = chained(job("1", *TURNS[:place], "Edited.", *TURNS[place + 1 : 300])).chain
    start = chained(job("1", *TURNS[:place])).chain.sizes[-1] if place else original.opening
    shared = max(
        size for mark, size in zip(original.marks, original.sizes, strict=True) if mark in edited.marks
    )
    assert 0.97 * start <= shared <= start


def test_marks_ignore_the_order_of_tools_and_which_are_allowed():
    other = (replace(TOOLS[1], withheld=True), TOOLS[0], Tool("rare", deferred=True))
    assert chained(job(tools=TOOLS)).chain == chained(job(tools=other)).chain


@pytest.mark.parametrize("other", [{"scope": "bob"}, {"model": ModelSpec("m", "/no/such/folder", kv_bits=8)}])
def test_no_mark_is_shared_with_another_user_or_version(other):
    assert set(chained(job(tools=TOOLS)).marks).isdisjoint(chained(job(tools=TOOLS, **other)).marks)


def test_a_picture_counts_by_its_content_and_not_by_its_size():
    shown = (Chat((Message("user", pictures=(Picture("p", bytes([byte]) * 10**6),)),)) for byte in (1, 2))
    one, other = (chained(replace(job(), input=each)).chain for each in shown)
    assert one.marks[-1] != other.marks[-1]
    assert one.sizes[-1] < 5000


@pytest.mark.parametrize("prompt", ["\ud800", (-1,), (2**70,)])
def test_a_prompt_that_no_model_can_read_is_left_to_be_refused(prompt):
    assert chained(replace(job(), input=RawPrompt(prompt))).chain is None


async def test_a_gateways_copy_comes_right_whatever_is_lost_or_repeated(monkeypatch):
    monkeypatch.setattr("inference.fleet.holdings.LINGER_SECONDS", 0)
    monkeypatch.setattr("inference.fleet.holdings.ASK_AGAIN_SECONDS", 0)
    chance, mail, known, places = random.Random(0), [], KnownHoldings(), []
    holdings = Holdings(lambda gateway, news: mail.append(news))
    marks = [chance.getrandbits(56) for _ in range(60)]

    def deliver(copies):
        while mail:
            news = mail.pop(0)
            if any([known.update(news) for _ in range(chance.choice(copies))]):  # noqa: C419
                holdings.tell_all("gateway")

    for number in range(200):
        if len(places) > chance.randrange(8):
            holdings.remove(places.pop(chance.randrange(len(places))))
        else:
            holdings.add(place := chance.sample(marks, 9))
            places.append(place)
        await asyncio.sleep(0.001)
        if number >= 5:  # The gateway starts late.
            holdings.meet("gateway")
            deliver([0, 1, 2])
            holdings.confirm()
            deliver([1])
            assert {mark for mark in marks if mark in known} == {mark for place in places for mark in place}
