"""The tokens and time that cache misses have cost in a period: by cause, by client and by user."""

from collections import defaultdict
from dataclasses import dataclass, field

from django.db.models import Case, Count, Sum, Value, When
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from hosting.accounts.models import User
from hosting.dashboard.overview.periods import chosen_period
from hosting.dashboard.pages import page
from hosting.records.models import MISSED, Miss, Request

SHOWN_ROWS = 20

_CAUSE = Case(When(cache_miss__startswith=Miss.HISTORY, then=Value(Miss.HISTORY.value)), default="cache_miss")


@dataclass
class Loss:
    requests: int = 0
    tokens: int = 0
    ms: float = 0
    by_cause: defaultdict[str, "Loss"] = field(default_factory=lambda: defaultdict(Loss))

    def add(self, requests: int, tokens: int, ms: float) -> None:
        self.requests, self.tokens, self.ms = self.requests + requests, self.tokens + tokens, self.ms + ms

    @property
    def causes(self) -> list[tuple[str, "Loss"]]:
        return sorted(self.by_cause.items(), key=lambda item: -item[1].ms)


def misses(request: HttpRequest) -> HttpResponse:
    period, choice = chosen_period(request)
    since = period.starts(timezone.get_default_timezone())[0]
    records = Request.objects.filter(MISSED, created_at__gte=since).annotate(cause=_CAUSE).order_by()
    rows = records.values_list("cause", "client", "user").annotate(
        Count("pk"), Sum("missed_tokens"), Sum("missed_ms")
    )
    total, clients, users = Loss(), defaultdict[str, Loss](Loss), defaultdict[int | None, Loss](Loss)
    for cause, client, user, *amounts in rows:
        for loss in (total, clients[client], users[user]):
            loss.add(*amounts)
            loss.by_cause[cause].add(*amounts)
    worst_users = sorted(users, key=lambda user: -users[user].ms)[:SHOWN_ROWS]
    names = dict(User.objects.filter(pk__in=worst_users).values_list("pk", "username"))
    worst_clients = sorted(clients, key=lambda client: -clients[client].ms)[:SHOWN_ROWS]
    return page(
        request,
        "records/misses",
        "Cache misses",
        **choice,
        since=since,
        causes=[(cause, Miss(cause).label, loss) for cause, loss in total.causes],
        tables={
            "Client": [(name or "unnamed", f"client={name}", clients[name]) for name in worst_clients],
            "User": [(names.get(pk or 0, "deleted"), f"user={pk or ''}", users[pk]) for pk in worst_users],
        },
    )
