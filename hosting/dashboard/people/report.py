"""A month's usage, as a page and as CSV: all of it for an admin; for others their teams' and their own."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.utils import timezone

from hosting.accounts.models import Team
from hosting.dashboard.access.roles import signed_in_user
from hosting.dashboard.pages import members_page, page
from hosting.dashboard.records.export import csv_file
from hosting.records.models import Usage
from hosting.records.reports import GROUPS, SUMS, columns_of, monthly_usage, parse_groups, parse_month

SHOWN_ROWS = 500
GROUPINGS = {"": "By team, user, key and model"} | {group: f"By {group}" for group in GROUPS}


@members_page
def report(request: HttpRequest) -> HttpResponse:
    user, asked = signed_in_user(request), request.GET
    teams = Team.managed_by(user)
    usage = Usage.objects.all() if user.is_admin else Usage.objects.filter(Q(team__in=teams) | Q(user=user))
    if chosen := asked.get("team"):
        if chosen not in {str(team.pk) for team in teams}:
            raise Http404
        usage = usage.filter(team=int(chosen))
    context: dict[str, Any] = {
        "teams": teams,
        "groupings": GROUPINGS,
        "zone": timezone.get_default_timezone(),
    }
    try:
        month, groups = parse_month(asked.get("month", "")), parse_groups(asked.get("by", ""))
    except ValidationError as error:
        response = page(request, "people/report", "Usage", error=error.messages[0], **context)
        response.status_code = 400
        return response
    rows = monthly_usage(usage, month, groups)
    if "csv" in asked:
        lines = [(f"{month:%Y-%m}", *row.values()) for row in rows]
        return csv_file(f"usage-{month:%Y-%m}.csv", ["month", *columns_of(groups)], lines)
    return page(
        request,
        "people/report",
        "Usage",
        month=month,
        groups=groups,
        rows=sorted(rows, key=lambda row: (-row["cost"], -row["total_tokens"]))[:SHOWN_ROWS],
        left_out=max(0, len(rows) - SHOWN_ROWS),
        totals={column: sum(row[column] for row in rows) for column in SUMS},
        **context,
    )
