"""A user's own keys and usage. Every query here starts from the signed-in user."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone

from hosting.accounts.callers import Caller
from hosting.accounts.models import ApiKey, Team, User
from hosting.dashboard.access.roles import signed_in_user
from hosting.dashboard.access.stale_forms import button_view
from hosting.dashboard.pages import members_page, page, public_url
from hosting.dashboard.people.keys import revoke, show_new_key
from hosting.dashboard.people.usage import UserUsage, standing


class NewKeyForm(forms.Form):
    name = forms.CharField(
        max_length=100,
        required=False,
        widget=forms.TextInput({"placeholder": "What the key is for", "aria-label": "Name"}),
    )
    days = forms.TypedChoiceField(
        choices=[("", "Never expires"), *((days, f"Expires in {days} days") for days in (7, 30, 90, 365))],
        coerce=int,
        required=False,
        widget=forms.Select({"aria-label": "Expiry"}),
    )

    def __init__(self, data: Any, teams: QuerySet[Team] | None = None) -> None:
        super().__init__(data)
        if teams is not None and len(teams) > 1:
            widget = forms.Select({"aria-label": "Team"})
            self.fields["team"] = forms.ModelChoiceField(teams, empty_label="Choose a team", widget=widget)

    def issue(self, user: User, maker: User) -> tuple[ApiKey, str]:
        """Making a key lifts no admin's mark: it is local only if its maker is, or a key of either was."""
        days = self.cleaned_data["days"]
        expires_at = timezone.now() + timedelta(days=days) if days else None
        local_only = ApiKey.objects.filter(user__in=[user, maker], local_only=True).exists()
        local_only |= maker != user and not maker.is_admin and Caller(maker).is_local_only
        team = self.cleaned_data.get("team")
        return ApiKey.issue(user, self.cleaned_data["name"], expires_at, team=team, local_only=local_only)


@members_page
def account(request: HttpRequest) -> HttpResponse:
    user = signed_in_user(request)
    form = NewKeyForm(request.POST if request.method == "POST" else None, Team.objects.filter(members=user))
    if form.is_valid():
        try:
            key, secret = form.issue(user, maker=user)
        except ValidationError as error:
            messages.error(request, error.messages[0])
        else:
            return show_new_key(request, key, secret, back=reverse("account"))
    return page(
        request,
        "people/account",
        "Keys and usage",
        form=form,
        usage=UserUsage(user),
        teams=[(standing(place.team), standing(place)) for place in user.memberships.select_related("team")],
        api_url=public_url(request, "/v1"),
    )


@login_required
@button_view
def revoke_key(request: HttpRequest, key_id: int) -> HttpResponse:
    key = get_object_or_404(ApiKey, user=signed_in_user(request), pk=key_id)
    return revoke(request, key, "account")
