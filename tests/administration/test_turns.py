"""A conversation under way keeps the date that its template was given."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from hosting.records.models import Request

DAY = timedelta(days=1)


def history(turns, question="Why?", result="Long."):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    for n in range(turns):
        call = {"id": f"call_{n}", "function": {"name": "read", "arguments": "{}"}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]
    return messages


@pytest.fixture
def age(cast, admit):
    """Admits a turn, and says how many days old its date is."""

    def age(messages, role="member"):
        return (timezone.localdate() - admit(cast.secrets[role], messages=messages).template_date).days

    return age


def let_pass(days):
    for record in Request.objects.all():
        record.template_date -= days * DAY
        record.save(update_fields=["template_date"])
    Request.objects.update(created_at=F("created_at") - days * DAY)


def test_later_turns_keep_the_date_through_edits_and_retries(age):
    assert age(history(0)) == 0
    let_pass(1)
    assert [age(history(1)), age(history(2, result="Pruned.")), age(history(2))] == [1, 1, 1]


def test_other_conversations_and_people_get_today(age):
    age(history(0))
    let_pass(1)
    assert [age(history(1, "How?")), age(history(1), "manager")] == [0, 0]
    assert [age(history(0)), age(history(1))] == [0, 0]  # The same question, asked anew.


def test_a_prompt_with_examples_gets_today_however_often_it_is_sent(age):
    age(history(2))
    let_pass(1)
    assert age(history(2)) == 0


def test_a_long_pause_or_a_week_brings_todays_date(age):
    ages = []
    for turn in range(9):
        ages.append(age(history(turn)))
        let_pass(1)
    let_pass(1)
    assert [*ages, age(history(9))] == [0, 1, 2, 3, 4, 5, 6, 7, 0, 0]
