"""The transactions, in orders that a running service meets only by chance."""

from datetime import timedelta

import pytest
from django.utils import timezone

from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.batches import files, lifecycle, results
from hosting.batches.lines import Line
from hosting.batches.models import Batch, Chunk, File
from hosting.records import closing, leases, retention
from hosting.records.models import Request, Usage
from tests.batches.support import CHAT, chats


@pytest.fixture
def batch(db):
    caller = Caller(User.objects.create_user("ada"))
    file = files.begin(caller, File.Purpose.BATCH)
    files.append(file, 1, chats(1))
    File.objects.update(is_whole=True)
    lifecycle.create(caller, file, CHAT)
    return claim("first")[0]


def claim(gateway_id):
    return lifecycle.claim_free(gateway_id, (), reaches_workers=True)


def result():
    attempt = results.Attempt(Line(1, "a", b"{}"))
    attempt.leave_unanswered("code", "message")
    return [attempt]


def test_a_batch_is_taken_over_only_when_its_gateways_lease_has_lapsed(batch):
    leases.renew_lease("first")
    assert claim("second") == []
    leases.give_up_lease("first")
    (taken,) = claim("second")
    assert not results.save(batch, result())
    lifecycle.end(batch, Batch.Status.COMPLETED)
    assert Batch.objects.values_list("failed", "ended_at").get() == (0, None)
    assert results.save(taken, result())


def test_saving_again_after_a_lost_commit_adds_nothing(batch):
    attempts = result()
    assert [results.save(batch, attempts) for _ in range(2)] == [True, True]
    assert Batch.objects.get().failed == 1
    assert File.objects.get(pk=batch.error_file_id).size == len(attempts[0].result)


def test_files_and_batches_expire_but_not_while_a_batch_needs_them(batch, monkeypatch):
    def expire_after(days):
        later = timezone.now() + timedelta(days=days)
        with monkeypatch.context() as patch:
            patch.setattr(timezone, "now", lambda: later)
            retention.expire()
        return File.objects.count(), Chunk.objects.count(), Batch.objects.count()

    results.save(batch, result())
    assert expire_after(31) == (3, 2, 1)
    lifecycle.end(batch, Batch.Status.COMPLETED)
    assert expire_after(29) == (1, 1, 1)
    assert expire_after(31) == (0, 0, 0)


def test_deleting_a_user_deletes_their_batches_and_files(batch):
    User.objects.get().delete()
    assert not results.save(batch, result())
    assert [model.objects.count() for model in (File, Chunk, Batch)] == [0, 0, 0]


def test_a_killed_gateways_reply_is_charged_what_it_had_noted_and_no_token_twice(db):
    reply, _ = (Request.objects.create(id=each, transport=each, gateway="dead") for each in ("sse", "batch"))
    closing.save_progress({"sse": closing.Used(30, 100), "batch": closing.Used(7, 7)})
    leases.interrupt_orphans("alive", ())
    assert list(Usage.objects.values_list("requests", "prompt_tokens", "completion_tokens")) == [(1, 30, 100)]
    reply.status, reply.duration_ms, reply.prompt_tokens, reply.completion_tokens = "completed", 1, 30, 150
    closing.close_records([closing.Outcome(reply)])  # The gateway was only frozen.
    assert list(Usage.objects.values_list("requests", "prompt_tokens", "completion_tokens")) == [(1, 30, 150)]
