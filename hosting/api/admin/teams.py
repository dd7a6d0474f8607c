"""`/v1/admin/teams`, and each team's members."""

from typing import Any

from django.db import transaction
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.accounts.editing import MEMBER_FIELDS, TEAM_FIELDS, edit_team, team_values, teams_with_members
from hosting.accounts.models import LIMIT_FIELDS, Membership, Team
from hosting.api.admin.base import (
    AdminView,
    Deleted,
    Page,
    PageQuery,
    body_shape,
    delete,
    found,
    reply,
    row_shape,
)
from hosting.api.admin.users import find_user
from hosting.core.editing import edit
from hosting.core.rows import lock_edits
from hosting.transport.operations import Operation

MemberLimits = body_shape("MemberLimits", Membership, LIMIT_FIELDS)
_ROSTER = {"members": list[str], "managers": list[str], "member_limits": dict[str, MemberLimits]}  # type: ignore[valid-type]
AdminTeam = row_shape("AdminTeam", Team, ("name", *TEAM_FIELDS, "created_at"), **_ROSTER)
TeamFields = body_shape("TeamFields", Team, ("name", *TEAM_FIELDS), **_ROSTER)
MemberFields = body_shape("MemberFields", Membership, MEMBER_FIELDS)


class TeamsView(AdminView):
    operations = {
        "get": Operation("listTeams", "List teams", Page[AdminTeam], query=PageQuery),  # type: ignore[valid-type]
        "post": Operation("createTeam", "Create a team, and members who do not exist", AdminTeam, TeamFields),
    }

    def get(self, request: Request) -> Response:
        return self.page(teams_with_members(), self.query(PageQuery), _described)

    def post(self, request: Request) -> Response:
        edit_team(team := Team(), self.body())
        return reply(_described(team))


class TeamView(AdminView):
    operations = {
        "get": Operation("retrieveTeam", "Describe a team", AdminTeam),
        "patch": Operation("updateTeam", "Change a team; a list replaces the old one", AdminTeam, TeamFields),
        "delete": Operation("deleteTeam", "Delete a team and its service keys", Deleted),
    }

    def get(self, request: Request, name: str) -> Response:
        return reply(_described(find_team(name)))

    def patch(self, request: Request, name: str) -> Response:
        edit_team(team := find_team(name), self.body())
        return reply(_described(team))

    def delete(self, request: Request, name: str) -> Response:
        return delete(find_team(name))


class MemberView(AdminView):
    operations = {
        "put": Operation(
            "setMember", "Add a member, or change their role or limits", AdminTeam, MemberFields
        ),
        "delete": Operation("removeMember", "Remove a member, whose keys for the team stop", AdminTeam),
    }

    def put(self, request: Request, name: str, username: str) -> Response:
        team, user = find_team(name), find_user(username)
        with transaction.atomic():
            lock_edits()
            place = Membership.objects.get_or_create(team=team, user=user)[0]
            edit(place, self.body() if self.scope["body"] else {}, MEMBER_FIELDS)
        return reply(_described(team))

    def delete(self, request: Request, name: str, username: str) -> Response:
        team = find_team(name)
        for place in team.memberships.filter(user=find_user(username)):
            place.delete()
        return reply(_described(team))


def find_team(name: str) -> Team:
    return found(Team.named(name), "team", name)


def _described(team: Team) -> Any:
    return AdminTeam(team.pk, name=team.name, created_at=team.created_at, **team_values(team))
