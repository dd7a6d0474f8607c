"""Everyone's API keys, for an admin, and the page that shows a new one."""

from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin import display
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from unfold.widgets import UnfoldAdminSplitDateTimeWidget

from hosting.accounts.callers import Caller
from hosting.accounts.dates import parse_expiry
from hosting.accounts.models import LIMIT_FIELDS, ApiKey, User
from hosting.dashboard import formats
from hosting.dashboard.pages import page, public_url
from hosting.dashboard.people.budgets import key_obstacle, key_state
from hosting.dashboard.people.limits import LimitedAdmin, LimitsForm
from hosting.dashboard.people.setups import setups_for
from hosting.dashboard.people.usage import recent_tokens


def show_new_key(request: HttpRequest, key: ApiKey, secret: str, back: str) -> HttpResponse:
    """In answer to the POST itself: a redirect would have to store the secret somewhere."""
    setups = setups_for(Caller(key.user, key), public_url(request, "/").removesuffix("/"), secret)
    return page(
        request,
        "people/new_key",
        "New API key",
        key=key,
        secret=secret,
        model=setups[0].model if setups else None,
        setups=setups,
        api_url=public_url(request, "/v1"),
        back=back,
    )


def revoke(request: HttpRequest, key: ApiKey, route: str, *arguments: int) -> HttpResponse:
    key.revoke()
    messages.success(request, f"The key {key} is revoked.")
    return redirect(reverse(route, args=arguments))


class ExpiryField(forms.Field):
    widget = UnfoldAdminSplitDateTimeWidget

    def to_python(self, value: Any) -> datetime | None:
        text = " ".join(filter(None, value)) if isinstance(value, list) else str(value or "")
        return parse_expiry(text) if text.strip() else None


class ApiKeyForm(LimitsForm):
    expires_at = ExpiryField(required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        zone = timezone.get_current_timezone_name()
        self.fields["expires_at"].help_text = f"In {zone}. With no time, the key lasts to the end of the day."


class ApiKeyAdmin(LimitedAdmin):
    form = ApiKeyForm
    buttons = ("revoke",)
    change_form_template = "dashboard/people/key.html"
    list_display = ["key", "name", "user", "state", "team", "tokens", "limits", "expires"]
    fieldsets = [
        (None, {"fields": ["user", "team", "name", "expires_at", "flex", "local_only"]}),
        (
            "Limits",
            {
                "fields": LIMIT_FIELDS,
                "description": "On top of the user's and team's. Empty means no limit; 0 blocks the key.",
            },
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[ApiKey]:
        return ApiKey.objects.select_related("user", "team").annotate(recent_tokens=recent_tokens("key"))

    def get_readonly_fields(self, request: HttpRequest, obj: ApiKey | None = None) -> list[str]:
        return ["user"] if obj else []

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "user":
            # Without the pop-up that adds a user, which could not show their password link.
            return self.formfield_for_foreignkey(db_field, request, queryset=User.people(), **kwargs)
        if db_field.name == "team":
            return self.formfield_for_foreignkey(db_field, request, **kwargs)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if not change:
            obj.secret = obj.generate_secret()
        super().save_model(request, obj, form, change)

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: Any = None) -> HttpResponse:
        return show_new_key(request, obj, obj.secret, back=reverse("admin:accounts_apikey_changelist"))

    def about(self, original: ApiKey) -> dict[str, Any]:
        return {
            "state": key_state(original),
            "obstacle": original.state == "active" and key_obstacle(original),
        }

    def revoke(self, request: HttpRequest, key: ApiKey) -> HttpResponse:
        return revoke(request, key, "admin:accounts_apikey_changelist")

    @display(ordering="prefix")
    def key(self, key: ApiKey) -> str:
        return f"{key.prefix}…"

    def state(self, key: ApiKey) -> str:
        return formats.badge(key_state(key))

    @display(ordering="expires_at")
    def expires(self, key: ApiKey) -> str:
        return formats.moment(key.expires_at)
