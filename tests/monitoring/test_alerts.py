"""Alerts in this process, from their causes to a webhook. Time passes by ageing the rows."""

import asyncio
from datetime import timedelta
from urllib.parse import urlsplit

import msgspec
import pytest
from django.db.models import F
from django.utils import timezone

from hosting.accounts.models import Membership
from hosting.alerts import conditions, ledger, outbox
from hosting.alerts import receivers as receivers_module
from hosting.alerts.budgets import budgets
from hosting.alerts.models import Alert, Notice
from hosting.alerts.receivers import receivers
from hosting.alerts.watch import Watch
from hosting.gateway.service import gateway
from hosting.records.models import Request, Usage
from hosting.workers import maintenance
from hosting.workers.models import Worker
from inference.disks import Disk
from inference.environment import SettingError
from inference.status import HostStatus, ModelStatus
from tests.dashboard.pages import signed_in, words
from tests.monitoring.hook import Hook

MINUTE = timedelta(minutes=1)


@pytest.fixture
def send_to(monkeypatch):
    def send_to(urls):
        settings = msgspec.structs.replace(receivers_module.gateway_settings, alert_urls=urls)
        monkeypatch.setattr(receivers_module, "gateway_settings", settings)
        receivers.cache_clear()

    yield send_to
    receivers.cache_clear()


@pytest.fixture
def hook(send_to, db, hosts, monkeypatch):
    monkeypatch.setattr(conditions, "fullest_disk", lambda _: Disk(100, 50))
    with Hook() as hook:
        send_to(hook.url)
        yield hook


def deliver():
    for receiver in receivers():
        while notice := outbox.claim(receiver):
            outbox.settle(notice, asyncio.run(receiver.send(notice)))


def later(hook, *, just_started=False):
    """What the webhook hears when two gateways look again after a minute."""
    hook.posts.clear()
    Alert.objects.update(confirmed_at=F("confirmed_at") - MINUTE)
    Notice.objects.update(due_at=F("due_at") - MINUTE)
    for watch in (Watch(), Watch()):
        if not just_started:
            watch._steady_since = watch._troubled_since = watch._steady_since - 60
        watch.look()
        deliver()
    return hook.titles()


def gone(name):
    Worker.objects.create(name=name, last_seen_at=timezone.now() - MINUTE)


def test_a_worker_that_is_down_is_told_once_and_so_is_its_return(hook, hosts):
    gone("mini")
    assert later(hook, just_started=True) == []
    assert later(hook) == ["The worker mini is down"]
    assert later(hook) == []
    hosts.append(HostStatus(name="mini"))
    assert later(hook) == ["Cleared: The worker mini is down"]
    assert later(hook) == []
    hosts.clear()
    assert later(hook) == ["The worker mini is down"]


def test_a_drained_worker_may_go_away(hook):
    gone("mini")
    maintenance.drain("mini", [])
    assert later(hook) == []


def test_without_redis_no_worker_is_judged(hook, monkeypatch):
    gone("mini")
    later(hook)
    gone("studio")
    monkeypatch.setattr(gateway, "trouble", lambda: "Redis is away.")
    assert later(hook) == ["A gateway cannot use Redis"]


def test_trying_a_load_again_does_not_clear_its_alert(hook, hosts):
    heard = []
    for state in ("loading", "failed", "loading", "failed", "ready"):
        hosts[:] = [HostStatus(name="mini", models=(ModelStatus(name="m", state=state, error="No\0 file"),))]
        heard.append(len(later(hook)))
    assert heard == [0, 1, 0, 0, 1]
    assert hook.titles() == ["Cleared: The model m will not load on mini"]


@pytest.mark.parametrize(
    ("fields", "title"),
    [
        ([{"crashes": {"m": n}} for n in (2, 3, 1)], "The model m keeps crashing"),
        ([{"disk_bytes": 100, "disk_free_bytes": n} for n in (11, 9, 11)], "A disk of mini is nearly full"),
    ],
)
def test_an_alert_does_not_flap_at_its_threshold(hook, hosts, fields, title):
    heard = []
    for each in (*fields, {}):
        hosts[:] = [HostStatus(name="mini", **each)]
        heard.append(later(hook))
    assert heard == [[], [title], [], [f"Cleared: {title}"]]


@pytest.mark.parametrize(
    ("failure", "what"),
    [({"error_code": "internal"}, "Errors"), ({"parser_failure_count": 2}, "Parser failures")],
)
def test_a_rise_takes_both_a_number_and_a_share(hook, failure, what):
    def add(count, model="m", **fields):
        first = Request.objects.count()
        Request.objects.bulk_create(
            Request(id=first + n, model=model, status="failed", **fields) for n in range(count)
        )

    add(4, **failure)
    add(9, error_code="context_length_exceeded")
    add(9, transport="batch", **failure)
    add(5, "busy", **failure)
    add(50, "busy")
    assert later(hook) == []
    add(1, **failure)
    assert later(hook) == [f"{what} have risen on the model m"]
    Request.objects.update(created_at=timezone.now() - 11 * MINUTE)
    assert later(hook) == [f"Cleared: {what} have risen on the model m"]


@pytest.mark.parametrize("period", ["day", "month"])
@pytest.mark.parametrize("kind", ["account", "team", "key", "share"])
def test_a_budget_is_told_at_80_and_at_100_percent(hook, cast, admit, kind, period):
    share = Membership.objects.get(user=cast.member)
    holder = {"account": cast.member, "team": cast.research, "key": cast.keys["member"], "share": share}[kind]
    type(holder).objects.filter(pk=holder.pk).update(token_budget=1000, budget_period=period)
    admit(cast.secrets["outsider"], tokens=5000)
    heard = []
    for tokens in (799, 1, 199, 1):
        admit(cast.secrets["member"], tokens=tokens)
        heard.append([(title.split()[1], title.split()[-4]) for title in later(hook)])
    assert heard == [[], [(kind, "80%")], [], [(kind, "100%")]]
    Usage.objects.update(day=timezone.localdate() - timedelta(days=1 if period == "day" else 31))
    assert [title.split()[0] for title in later(hook)] == ["Cleared:"] * 2


def test_budgets_take_a_query_for_each_kind_and_not_for_each_holder(cast, django_assert_num_queries):
    for holder in (*cast.keys.values(), cast.member, cast.research, *Membership.objects.all()):
        type(holder).objects.filter(pk=holder.pk).update(token_budget=9)
    with django_assert_num_queries(9):  # Four kinds of holder in two units, and one for all the sums.
        list(budgets())


def test_a_keys_name_stays_text(hook, cast, admit):
    key = cast.keys["member"]
    key.name, key.token_budget = "<!channel> @here\r\nBcc: a@b.c <b>{0}</b> [x](y)", 10
    key.save()
    admit(cast.secrets["member"], tokens=50)
    (title,) = later(hook)
    assert "‹!channel> @\u200bhere Bcc: a@b.c <b>{0}</b> [x]\u200b(y) of member has used 100%" in title
    page = signed_in(cast.admin).get("/admin/")
    assert ("<b>{0}" in page.text, "<b>{0}</b> [x](y) of member" in words(page)) == (False, True)


def test_a_failing_receiver_catches_up_in_order_and_the_other_hears_nothing_twice(hook, send_to, cast):
    with Hook() as failing:
        send_to(f"{failing.url}, {hook.url}")
        failing.status = 500
        gone("mini")
        assert later(hook) == ["The worker mini is down"]
        maintenance.forget("mini", [])
        assert later(hook) == ["Cleared: The worker mini is down"]
        page = words(signed_in(cast.admin).get("/admin/alerts/"))
        assert ("will try again" in page, "500" in page, "secret-path" in page) == (True, True, False)
        failing.status = 200
        assert later(hook) == []
        assert failing.titles() == ["The worker mini is down", "Cleared: The worker mini is down"]


def test_a_failure_that_quotes_the_url_is_masked(hook, send_to):
    send_to(f"ntfy://{urlsplit(hook.url).netloc}/secret-topic?mode=private")
    hook.status = 500
    outbox.post_test()
    deliver()
    error = Notice.objects.get().error
    assert ("topic '…'" in error, "500" in error, "secret" in error) == (True, True, False)


def test_one_gateway_claims_a_notice_and_another_takes_over_if_it_dies(hook):
    outbox.post_test()
    (receiver,) = receivers()
    assert [bool(outbox.claim(receiver)) for _ in range(2)] == [True, False]
    Notice.objects.update(due_at=F("due_at") - outbox.CLAIM)
    assert outbox.claim(receiver)


def test_the_test_button(hook, cast, send_to):
    admin = signed_in(cast.admin)
    assert "sending “Russet: A test alert”" in words(admin.post("/admin/test-alert/", follow=True))
    deliver()
    assert hook.titles() == ["A test alert"]
    assert "delivered “Russet: A test alert”" in words(admin.get("/admin/alerts/"))
    send_to("")
    assert "nowhere to send it" in words(admin.post("/admin/test-alert/", follow=True))


def test_a_mistyped_url_is_named_by_its_place_alone(hook, send_to):
    send_to(f"{hook.url}\r\n slak://hunter2")
    with pytest.raises(SettingError, match="URL number 2 in RUSSET_ALERT_URLS") as raised:
        receivers()
    assert "hunter2" not in str(raised.value)


def test_only_cleared_alerts_expire(db):
    long_ago = timezone.now() - timedelta(days=91)
    for cleared_at in (long_ago, None):
        Alert.objects.create(opened_at=long_ago, cleared_at=cleared_at)
    ledger.expire()
    assert Alert.objects.get().cleared_at is None
