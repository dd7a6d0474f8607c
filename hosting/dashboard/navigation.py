"""The sidebar, for each role."""

from typing import Any

from django.http import HttpRequest
from django.urls import reverse

from hosting.dashboard.access.roles import is_admin

ADMIN_SECTIONS = {
    "": [
        ("Overview", "monitoring", "admin:index"),
        ("Requests", "list_alt", "admin:records_request_changelist"),
        ("Refusals", "block", "admin:records_refusal_changelist"),
        ("Parser failures", "data_alert", "admin:records_parserfailure_changelist"),
    ],
    "Manage": [
        ("Models", "deployed_code", "admin:catalog_servedmodel_changelist"),
        ("Users", "group", "admin:accounts_user_changelist"),
        ("API keys", "key", "admin:accounts_apikey_changelist"),
    ],
}
OWN_SECTIONS = {"You": [("Keys and usage", "person", "account"), ("Playground", "forum", "playground")]}


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    sections = ADMIN_SECTIONS | OWN_SECTIONS if is_admin(request) else OWN_SECTIONS
    links = [reverse(route) for items in sections.values() for _, _, route in items]
    current = max(filter(request.path.startswith, links), key=len, default=None)
    return [
        {
            "title": heading,
            "items": [
                {"title": title, "icon": icon, "link": reverse(route), "active": reverse(route) == current}
                for title, icon, route in items
            ],
        }
        for heading, items in sections.items()
    ]
