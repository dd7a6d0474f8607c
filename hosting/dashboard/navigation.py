"""The sidebar, for each role."""

from typing import Any

from django.http import HttpRequest
from django.urls import reverse

from hosting.accounts.models import Team, User
from hosting.dashboard.access.roles import is_admin

ADMIN_SECTIONS = {
    "": [
        ("Overview", "monitoring", "admin:index"),
        ("Requests", "list_alt", "admin:records_request_changelist"),
        ("Refusals", "block", "admin:records_refusal_changelist"),
        ("Parser failures", "data_alert", "admin:records_parserfailure_changelist"),
        ("Capacity", "speed", "admin:capacity"),
        ("Cache misses", "cached", "admin:misses"),
        ("Usage", "bar_chart", "usage"),
    ],
    "Manage": [
        ("Models", "deployed_code", "admin:catalog_servedmodel_changelist"),
        ("Aliases", "alt_route", "admin:aliases"),
        ("Workers", "dns", "admin:workers"),
        ("Disks", "hard_drive", "admin:disks"),
        ("Users", "group", "admin:accounts_user_changelist"),
        ("Teams", "groups", "admin:accounts_team_changelist"),
        ("API keys", "key", "admin:accounts_apikey_changelist"),
        ("Audit log", "history", "admin:audit_entry_changelist"),
    ],
}
OWN_SECTIONS = {
    "You": [
        ("Keys and usage", "person", "account"),
        ("Playground", "forum", "playground"),
        ("API reference", "menu_book", "docs"),
        ("Batches", "bedtime", "batches"),
    ]
}


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    fixed = ADMIN_SECTIONS | OWN_SECTIONS if is_admin(request) else OWN_SECTIONS
    sections = {
        heading: [(title, icon, reverse(route)) for title, icon, route in items]
        for heading, items in fixed.items()
    }
    if not is_admin(request) and (teams := _managed_teams(request)):
        sections["Teams that you manage"] = [*teams, ("Usage", "bar_chart", reverse("usage"))]
    links = [link for items in sections.values() for _, _, link in items]
    current = max(filter(request.path.startswith, links), key=len, default=None)
    return [
        {
            "title": heading,
            "items": [
                {"title": title, "icon": icon, "link": link, "active": link == current}
                for title, icon, link in items
            ],
        }
        for heading, items in sections.items()
    ]


def _managed_teams(request: HttpRequest) -> list[tuple[str, str, str]]:
    teams = Team.managed_by(request.user) if isinstance(request.user, User) else ()
    return [(team.name, "groups", reverse("team", args=[team.pk])) for team in teams]
