"""A conversation is stored once. Deleting part of it neither breaks the rest nor leaves anything behind."""

import random
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone
from msgspec import to_builtins

from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.dialects.responses import inputs, store
from hosting.dialects.responses.conversation import stored_items
from hosting.dialects.responses.ids import response_id_of
from hosting.dialects.responses.models import Space, StoredInput, StoredResponse
from hosting.dialects.responses.shapes import Item


@pytest.fixture
def caller(db):
    return Caller(User.objects.create(username="owner"))


@pytest.fixture
def turn(caller):
    """Stores a response to 1 kB of noise. `meanwhile` runs between its reading and its saving."""
    noise = random.Random(0)

    def turn(previous=None, meanwhile=lambda: None, history=None):
        response_id = f"resp_{noise.randbytes(12).hex()}"
        items = stored_items(previous, caller) if previous else [] if history is None else history
        items.append(Item("message", role="user", content=noise.randbytes(500).hex()))
        packed = inputs.pack(items, response_id, caller.scope, previous)
        meanwhile()
        output = [to_builtins(Item("message", f"msg_{response_id}", "assistant", "Yes."))]
        response = {"id": response_id, "background": False, "status": "completed", "output": output}
        store.create(caller, response, packed)
        return response_id

    return turn


def converse(turn, count, previous=None):
    return [previous := turn(previous) for _ in range(count)]


def stored_bytes():
    return sum(map(len, StoredInput.objects.values_list("items", flat=True)))


def test_twice_the_turns_take_twice_the_space(turn):
    *_, last = converse(turn, 50)
    half = stored_bytes()
    *_, last = converse(turn, 50, last)
    assert stored_bytes() < 2.05 * half
    assert len(inputs.read(last)) == 199


@pytest.mark.parametrize("seed", range(3))
def test_deleting_in_any_order_keeps_the_rest_whole_and_in_the_end_nothing(turn, seed):
    chance, ids = random.Random(seed), [turn()]
    for _ in range(12):
        ids.append(turn(chance.choice(ids[-3:])))
    kept = {response_id: inputs.read(response_id) for response_id in ids}
    for response_id in chance.sample(ids, len(ids)):
        store.delete(response_id)
        del kept[response_id]
        assert {x: inputs.read(x) for x in kept} == kept
        assert set(StoredInput.objects.filter(continuations=None).values_list("pk", flat=True)) <= set(kept)
    assert not StoredInput.objects.exists()


def test_a_turn_survives_the_deletion_of_its_previous_response_while_it_is_written(turn):
    first = turn()
    opening = inputs.read(first)
    assert inputs.read(turn(first, meanwhile=lambda: store.delete(first)))[:1] == opening
    connection.check_constraints()


def test_a_conversation_outlives_the_expiry_of_its_beginning(turn, caller):
    *earlier, last = converse(turn, 3)
    long_ago = timezone.now() - timedelta(days=400)
    StoredResponse.objects.filter(pk__in=earlier).update(created_at=long_ago)
    store.expire()
    assert len(stored_items(last, caller)) == 6
    StoredResponse.objects.update(created_at=long_ago)
    store.expire()
    assert not StoredInput.objects.exists()


def test_a_deleted_user_leaves_nothing(turn, caller):
    first, _, last = converse(turn, 3)
    store.delete(first)
    turn(last, meanwhile=User.objects.all().delete)
    assert not any(model.objects.exists() for model in (Space, StoredInput, StoredResponse))


def test_a_history_that_is_sent_each_time_is_stored_once_and_named_after_each_response(turn):
    history, sizes, ids = [], [], []
    for _ in range(40):
        ids.append(turn(history=history))
        sizes.append(stored_bytes())
    assert sizes[39] < 2.05 * sizes[19]
    store.delete(*ids[:-1])
    items = inputs.read(ids[-1])
    assert [item.content for item in items] == [item.content for item in history]
    assert {response_id_of(item.id) for item in items} == {ids[-1]}
    assert inputs.read(turn(ids[-1]))[:40] == items


def test_the_same_words_from_another_scope_are_not_shared(turn, caller):
    first = turn(history=(history := []))
    parents = [inputs.pack(history, "resp_new", scope).row.parent_id for scope in (caller.scope, "another")]
    assert parents == [first, None]


def test_the_quota_counts_what_is_kept_for_a_continuation_and_is_freed_by_deleting(turn, caller):
    *earlier, last = converse(turn, 5)
    store.delete(*earlier)
    store.update({"id": last, "status": "completed", "output": ["Longer than it was." * 9]})
    assert Space.objects.get().size == stored_bytes() + len(StoredResponse.objects.get().body)
    store.delete(last)
    assert not Space.objects.exists()
