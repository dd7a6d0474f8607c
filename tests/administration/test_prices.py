"""Where prices and budgets in money are set, and where cost is shown."""

import csv
import io

import pytest
from django.core.management import CommandError, call_command

from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.alerts.budgets import budgets
from hosting.catalog.models import ServedModel
from hosting.core.errors import ApiError
from hosting.records import closing, leases
from hosting.records.models import Usage
from tests.dashboard.pages import signed_in, words


def russet(*arguments):
    call_command(*arguments, stdout=(out := io.StringIO()), stderr=io.StringIO())
    return out.getvalue()


def test_the_commands_set_amounts_as_people_type_them(cast, checkpoints):
    add = ("models", "add", "priced", str(checkpoints.firehose()))
    russet(*add, "--prompt-price", "$0.15", "--cached-price", ".05", "--completion-price", "2 usd")
    assert ServedModel.objects.get(name="priced").prices == (0.15, 0.05, 2)
    russet(*add, "--cached-price", "None")
    assert ServedModel.objects.get(name="priced").prices == (0.15, 0.15, 2)
    assert "1,250.50 USD a month" in russet("users", "add", "ada", "--cost-budget", "1250.5")
    for amount in ("1,25", "nan", "lots", "1e30"):
        with pytest.raises(CommandError, match=r"not an amount|cost_budget"):
            russet("users", "set", "ada", "--cost-budget", amount)


def test_a_killed_gateways_request_is_charged_once_and_shown_everywhere(cast, admit):
    ada = User.objects.create_user("ada", cost_budget=0.00002)
    ServedModel.objects.update(prompt_price=1)
    record = admit(Caller(ada))
    closing.save_progress({record.pk: closing.Used(30, 1, 8, 0.000015)})
    leases.interrupt_orphans("another gateway", ())
    assert Usage.objects.get(user=ada).cost == 0.000015

    record.status, record.duration_ms = "completed", 1
    record.prompt_tokens, record.cached_tokens, record.cost = 30, 8, 0.000025
    closing.close_records([closing.Outcome(record)])  # The gateway had only stalled.
    with pytest.raises(ApiError, match=r"spent its budget of 0\.00002 USD"):
        admit(Caller(ada))
    assert "0.000025 USD of 0.00002 USD" in list(budgets())[-1].detail

    browser = signed_in(ada)
    assert "Requests to models with a price are blocked" in words(browser.get("/account/"))
    assert "Total 1 30 8 1 31 0.000025 USD" in words(browser.get("/usage/"))
    (row,) = csv.DictReader(io.StringIO(browser.get("/usage/?csv=1").content.decode("utf-8-sig")))
    assert (row["cached_tokens"], row["cost"], row["currency"]) == ("8", "0.000025", "USD")
