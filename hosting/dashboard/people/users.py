"""Users, for an admin: their role, their limits, and the link with which they set a password."""

from datetime import timedelta
from typing import Any, cast

from django.conf import settings
from django.contrib import messages
from django.contrib.admin import display
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from hosting.accounts.models import LIMIT_FIELDS, User
from hosting.audit.models import Entry
from hosting.dashboard import formats
from hosting.dashboard.access.passwords import has_password, new_password_link
from hosting.dashboard.pages import page
from hosting.dashboard.people.budgets import ShownBudget
from hosting.dashboard.people.limits import LimitedAdmin, LimitsForm
from hosting.dashboard.people.usage import UserUsage, recent_tokens
from hosting.erasure import erasing
from hosting.erasure.person import Person


class UserForm(LimitsForm):
    class Meta:
        labels = {"is_superuser": "Admin"}
        help_texts = {
            "is_superuser": "Admins manage everything, and can read the excerpts of parser failures.",
            "is_active": "Switching this off signs the user out, and stops their keys and running replies.",
        }


class UserAdmin(LimitedAdmin):
    form = UserForm
    buttons = ("password_link", "erase")
    change_form_template = "dashboard/people/user.html"
    list_display = ["username", "role", "state", "member_of", "tokens", "limits", "last_sign_in"]
    fieldsets = [
        (None, {"fields": ["username", "is_superuser", "is_active", "needs_team", "local_only"]}),
        (
            "Limits",
            {
                "fields": LIMIT_FIELDS,
                "description": "Over all of the user's keys. Empty means no limit, and 0 blocks the user.",
            },
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return (
            User.people().prefetch_related("memberships__team").annotate(recent_tokens=recent_tokens("user"))
        )

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        return obj.protected_fields(request.user) if obj else []

    def has_delete_permission(self, request: HttpRequest, obj: User | None = None) -> bool:
        return not self.get_readonly_fields(request, obj)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> Any:
        """Records link to their user, and a service account's page is its team's."""
        accounts = User.objects.exclude(service_of=None).values_list("pk", "service_of")
        if team_id := next((team for pk, team in accounts if str(pk) == object_id), None):
            return redirect("team", team_id)
        return super().change_view(request, object_id, *args, **kwargs)

    def about(self, original: User) -> dict[str, Any]:
        return {"usage": UserUsage(original)}

    def response_add(self, request: HttpRequest, obj: User, post_url_continue: Any = None) -> HttpResponse:
        return self.password_link(request, obj)

    def password_link(self, request: HttpRequest, user: User) -> HttpResponse:
        if not user.uses_password:
            hint = f"`russet sso link {user} SUBJECT` says who they are there."
            messages.info(request, f"{user} needs no password, but single sign-on. {hint}")
            return redirect("admin:accounts_user_change", user.pk)
        Entry.objects.record("password_link", "user", user)
        return page(
            request,
            "people/password_link",
            f"Password link for {user}",
            invited=user,
            link=new_password_link(request, user),
            expires_at=timezone.now() + timedelta(seconds=settings.PASSWORD_RESET_TIMEOUT),
        )

    def erase(self, request: HttpRequest, user: User) -> HttpResponse:
        """Asks for the name first, since nothing can undo it."""
        typed, error = request.POST.get("name"), ""
        if typed is not None and User.named(typed) == user and (person := Person.named(user.username)):
            try:
                remains = erasing.erase(person, cast(User, request.user))
            except ValidationError as refusal:
                error = refusal.messages[0]
            else:
                level = messages.WARNING if remains else messages.SUCCESS
                messages.add_message(request, level, f"The person is erased. {remains}".strip())
                return redirect("admin:accounts_user_changelist")
        elif typed is not None:
            error = "That is not their name, so nothing was erased."
        return page(request, "people/erase", f"Erase {user}", person=user, error=error)

    @display(ordering="is_superuser")
    def role(self, user: User) -> str:
        return "Admin" if user.is_superuser else "Member"

    @display(description="Teams")
    def member_of(self, user: User) -> str:
        return ", ".join(place.team.name for place in user.memberships.all())

    def state(self, user: User) -> str:
        if not user.is_active:
            return formats.badge("deactivated")
        if ShownBudget(user).obstacle():
            return formats.badge("blocked")
        if user.has_lapsed:
            return formats.badge("lapsed")
        if user.needs_team and not user.memberships.all():
            return formats.badge("no team")
        return formats.badge("active" if user.is_linked or has_password(user) else "no password")

    @display(description="Last sign-in", ordering="last_login")
    def last_sign_in(self, user: User) -> str:
        return formats.moment(user.last_login)
