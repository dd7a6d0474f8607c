"""A team as its managers see it. Every query here starts from a team that the signed-in user manages."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from hosting.accounts.models import LIMIT_FIELDS, ApiKey, Membership, Team
from hosting.dashboard.access.roles import is_admin, signed_in_user
from hosting.dashboard.access.stale_forms import button_view
from hosting.dashboard.pages import members_page, page
from hosting.dashboard.people.account import NewKeyForm
from hosting.dashboard.people.keys import revoke, show_new_key
from hosting.dashboard.people.limits import LimitsForm, describe_limits
from hosting.dashboard.people.usage import key_rows, standing


@members_page
def team(request: HttpRequest, team_id: int) -> HttpResponse:
    team = _managed(request, team_id)
    form = NewKeyForm(request.POST if request.method == "POST" else None)
    # A service key is under nobody's share, so it would be a way around the manager's own.
    has_share = any(place.is_restricted for place in team.memberships.filter(user=signed_in_user(request)))
    may_issue = is_admin(request) or not has_share
    if form.is_valid():
        if not may_issue:
            raise PermissionDenied
        key, secret = form.issue(team.service_user(), maker=signed_in_user(request))
        return show_new_key(request, key, secret, back=reverse("team", args=[team.pk]))
    places = team.memberships.select_related("user").order_by("-is_manager", "user__username")
    return page(
        request,
        "people/team",
        team.name,
        team=standing(team),
        members=[standing(place) for place in places],
        keys=key_rows(_keys(team), team),
        form=form if may_issue else None,
    )


@members_page
def member_limits(request: HttpRequest, team_id: int, member_id: int) -> HttpResponse:
    team = _managed(request, team_id)
    place = get_object_or_404(team.memberships, user=member_id)
    if place.is_manager and not is_admin(request):  # Or managers could lift their own, or each other's.
        raise PermissionDenied
    return _edit_limits(request, team, place)


@members_page
def key_limits(request: HttpRequest, team_id: int, key_id: int) -> HttpResponse:
    team = _managed(request, team_id)
    return _edit_limits(request, team, get_object_or_404(_keys(team), pk=key_id))


@login_required
@button_view
def revoke_key(request: HttpRequest, team_id: int, key_id: int) -> HttpResponse:
    key = get_object_or_404(_keys(_managed(request, team_id)), pk=key_id)
    return revoke(request, key, "team", team_id)


def _managed(request: HttpRequest, team_id: int) -> Team:
    """Another's team looks like one that does not exist."""
    return get_object_or_404(Team.managed_by(signed_in_user(request)), pk=team_id)


def _keys(team: Team) -> QuerySet[ApiKey]:
    return team.keys.filter(admin=False)  # A manager must not be able to shut an admin out.


def _edit_limits(request: HttpRequest, team: Team, holder: Membership | ApiKey) -> HttpResponse:
    form_class: Any = forms.modelform_factory(type(holder), LimitsForm, fields=list(LIMIT_FIELDS))
    form = form_class(request.POST if request.method == "POST" else None, instance=holder)
    if form.is_valid():
        try:
            if is_admin(request):
                holder.save(update_fields=form.changed_data)
            else:
                holder.save_as_manager(form.changed_data)
        except ValidationError as error:
            form.add_error(None, error)
        else:
            messages.success(request, f"The limits of {holder} are saved.")
            return redirect("team", team.pk)
    title = f"Limits of {holder}"
    return page(request, "people/limits", title, form=form, team=team, ceiling=describe_limits(team))
