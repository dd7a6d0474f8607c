"""Compares the models that have answered under one alias."""

from datetime import timedelta

from django.db.models import Avg, Count, F, Q, Sum
from django.utils import timezone
from msgspec import Struct

from hosting.catalog.aliases import Targets, former_targets, shares
from hosting.records.models import TOKEN_COUNT, Request

USUAL_HOURS = 24


class Side(Struct):
    model: str
    share: float  # Of new conversations, from 0 to 1.
    is_former: bool  # The alias no longer names it.
    requests: int = 0  # That have ended.
    errors: int = 0
    parser_failures: int = 0  # Requests that had any.
    finish_reasons: dict[str, int] = {}
    first_token_ms: float | None = None  # The mean.
    tokens_per_second: float | None = None  # After the first.


def sides_of(alias: str, targets: Targets, period: timedelta = timedelta(hours=USUAL_HOURS)) -> list[Side]:
    sides = {model: Side(model, share, False) for model, share in shares(targets).items()}
    sides |= {model: Side(model, 0, True) for model in former_targets(alias) if model not in sides}
    ended = Request.objects.filter(alias=alias, model__in=sides, created_at__gt=timezone.now() - period)
    ended = ended.exclude(status=Request.Status.RUNNING).exclude(TOKEN_COUNT).order_by()
    paced = Q(completion_tokens__gt=1, duration_ms__gt=F("first_token_ms"))
    for model, requests, errors, unparsed, first_token_ms, tokens, ms in ended.values_list("model").annotate(
        requests=Count("*"),
        errors=Count("model", filter=Q(status=Request.Status.FAILED)),
        unparsed=Count("model", filter=Q(parser_failure_count__gt=0)),
        wait=Avg("first_token_ms"),
        tokens=Sum(F("completion_tokens") - 1, filter=paced),
        ms=Sum(F("duration_ms") - F("first_token_ms"), filter=paced),
    ):
        side = sides[model]
        side.requests, side.errors, side.parser_failures = requests, errors, unparsed
        side.first_token_ms, side.tokens_per_second = first_token_ms, 1000 * tokens / ms if ms else None
    reasons = ended.exclude(finish_reason="").values_list("model", "finish_reason").annotate(count=Count("*"))
    for model, reason, count in reasons.order_by("-count"):
        sides[model].finish_reasons[reason] = count
    return list(sides.values())
