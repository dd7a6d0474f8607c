"""Teams, for an admin: their limits, and who belongs to them and manages them."""

from typing import Any

from django.contrib import messages
from django.contrib.admin import display
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from hosting.accounts.models import LIMIT_FIELDS, Membership, Team, User
from hosting.dashboard import formats
from hosting.dashboard.forms import RowForm, Rows
from hosting.dashboard.people.budgets import ShownBudget
from hosting.dashboard.people.limits import LimitedAdmin, LimitsForm
from hosting.dashboard.people.usage import recent_tokens


class MembershipForm(RowForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        user: Any = self.fields["user"]
        user.disabled = bool(self.instance.pk)  # A place, with its limits, is one person's.
        user.label_from_instance = _name_and_state


def _name_and_state(user: User) -> str:
    if not user.is_active:
        return f"{user} (deactivated)"
    return f"{user} (lapsed)" if user.has_lapsed else str(user)


class MembershipInline(Rows):
    model = Membership
    form = MembershipForm
    fields = ["user", "is_manager"]
    verbose_name = "member"
    verbose_name_plural = "members"

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "user":  # Without the pop-up that adds one.
            return self.formfield_for_foreignkey(db_field, request, **kwargs)
        return super().formfield_for_dbfield(db_field, request, **kwargs)


class TeamAdmin(LimitedAdmin):
    form = LimitsForm
    inlines = [MembershipInline]
    change_form_template = "dashboard/people/team_form.html"
    list_display = ["name", "state", "people", "tokens", "limits"]
    fieldsets = [
        (None, {"fields": ["name", "shared_cache", "local_only"]}),
        (
            "Limits",
            {
                "fields": LIMIT_FIELDS,
                "description": "Shared by all members and keys. Empty means no limit, and 0 blocks the team.",
            },
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Team]:
        return Team.objects.annotate(recent_tokens=recent_tokens("team"))

    def about(self, original: Team) -> dict[str, Any]:
        return {"budget": ShownBudget(original)}

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        super().save_formset(request, form, formset, change)
        linked = [str(place.user) for place in formset.new_objects if place.user.is_linked]
        if linked and (groups := form.instance.sign_on_groups):
            messages.warning(
                request,
                f"Single sign-on will drop {', '.join(linked)} from this team at its next check, "
                f"unless they are in the group {' or '.join(groups)} there.",
            )

    def state(self, team: Team) -> str:
        return formats.badge("blocked" if ShownBudget(team).obstacle() else "active")

    @display(description="Members and keys")
    def people(self, team: Team) -> str:
        count, link = team.memberships.count(), reverse("team", args=[team.pk])
        return format_html('<a class="rs-link" href="{}">{} member{}</a>', link, count, "s" * (count != 1))
