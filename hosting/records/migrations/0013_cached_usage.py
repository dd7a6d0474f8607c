"""Gives past usage its cached tokens, as far as the records still tell them."""

from typing import Any

from django.db import migrations
from django.db.models import Sum
from django.db.models.functions import TruncDate

COLUMNS = ("day", "user", "key", "team", "model")


def count_cached_tokens(apps: Any, schema_editor: Any) -> None:
    usage = apps.get_model("records", "Usage").objects
    records = (
        apps.get_model("records", "Request").objects.filter(cached_tokens__gt=0).exclude(status="running")
    )
    days = records.annotate(day=TruncDate("created_at")).values_list(*COLUMNS).order_by()
    unplaced = {tuple(row): cached for *row, cached in days.annotate(Sum("cached_tokens"))}
    for pk, prompt_tokens, *row in list(usage.values_list("pk", "prompt_tokens", *COLUMNS)):
        if cached := min(prompt_tokens, unplaced.get(tuple(row), 0)):
            usage.filter(pk=pk).update(cached_tokens=cached)
            unplaced[tuple(row)] -= cached


class Migration(migrations.Migration):
    dependencies = [("records", "0012_cost_and_phases")]

    operations = [migrations.RunPython(count_cached_tokens, migrations.RunPython.noop)]
