"""`/v1/admin/usage`."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.admin.base import AdminView, Name, Page, PageQuery, page_of
from hosting.api.admin.teams import find_team
from hosting.api.admin.users import find_user
from hosting.records.models import Usage
from hosting.records.reports import monthly_usage, parse_groups, parse_month
from hosting.transport.operations import Operation


class UsageQuery(PageQuery):
    month: Annotated[str, Meta(description="Such as 2031-03. By default, this one.")] = ""
    by: Annotated[
        str, Meta(description="Any of team, user, key and model, with commas. By default, all.")
    ] = ""
    team: Name = ""
    user: Name = ""
    model: Name = ""


class UsageRow(Struct, kw_only=True):
    """It has the fields of what it is grouped by. Null stands for none, or for one that was deleted."""

    id: Annotated[int, Meta(description="Its position in the report.")]
    month: str
    team: str | UnsetType | None = UNSET
    user: str | UnsetType | None = UNSET
    key_id: int | UnsetType | None = UNSET
    key_prefix: str | UnsetType | None = UNSET
    key_name: str | UnsetType | None = UNSET  # Without a key, such as "Playground".
    model: str | UnsetType = UNSET
    requests: int
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cached_tokens: Annotated[int, Meta(description="Among the prompt tokens.")]
    cost: Annotated[float, Meta(description="At the prices in force when each request was admitted.")]
    currency: str


class UsageView(AdminView):
    operations = {"get": Operation("listUsage", "Report a month's usage", Page[UsageRow], query=UsageQuery)}

    def get(self, request: Request) -> Response:
        query, usage = self.query(UsageQuery), Usage.objects.all()
        if query.team:
            usage = usage.filter(team=find_team(query.team))
        if query.user:
            usage = usage.filter(user=find_user(query.user))
        if query.model:
            usage = usage.filter(model=query.model)
        month = parse_month(query.month)
        report = enumerate(monthly_usage(usage, month, parse_groups(query.by)), start=1)
        rows = [UsageRow(id=position, month=f"{month:%Y-%m}", **row) for position, row in report]
        return page_of(rows[query.after :], query.limit)
