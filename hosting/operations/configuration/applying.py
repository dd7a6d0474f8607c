"""Makes the database agree with a document.

Nothing is planned ahead. The edits are made in one transaction, under the rules that every other edit meets,
and the changes are the difference between the database before and after. A dry run or any error then rolls
it all back. So a dry run shows exactly what a real one does, and one run names every faulty entry.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from hosting.accounts.editing import RESTRICTIONS, ROSTER_KEYS, TEAM_FIELDS, USER_FIELDS, edit_team, new_user
from hosting.accounts.models import ApiKey, Team, User
from hosting.catalog.aliases import edit_alias, remove_alias
from hosting.catalog.editing import MODEL_FIELDS, edit_model, stated_aliases
from hosting.catalog.models import Alias, ServedModel
from hosting.catalog.models.workers import barred_worker
from hosting.core.editing import check_names, edit, errors_under, typed
from hosting.core.rows import lock_edits
from hosting.operations.configuration.document import Document, Table, current, differences, place
from hosting.workers import invitations
from hosting.workers.invitations import WORKER_FIELDS

_KEYS = {
    "models": (*MODEL_FIELDS, "aliases"),
    "teams": (*TEAM_FIELDS, *ROSTER_KEYS, "renamed_from"),
    "users": USER_FIELDS,
    "workers": WORKER_FIELDS,
}
# Silence brings no leaver back, and erases no name that a sign-in gave.
_PRUNED = _KEYS | {"users": ("is_superuser", *RESTRICTIONS)}
_UNCHECKABLE = {
    "models": ("workers",),
    "teams": ("allowed_models", "member_limits"),
    "users": ("allowed_models", "username"),
    "workers": WORKER_FIELDS,
}


@dataclass(frozen=True)
class Result:
    changes: list[str]
    stopped_keys: list[str]


@transaction.atomic
def apply(document: Document, *, prune: bool, dry_run: bool) -> Result:
    """Raises a ValidationError by place, and then nothing has changed."""
    lock_edits()
    before, keys = current(), _working_keys()
    run = _Run(document, prune)
    run.run()
    stopped = [keys[pk] for pk in sorted(keys.keys() - _working_keys().keys())]
    renames = [f"~ {place('teams', old)} -> {place('teams', new)}" for old, new in run.renamed.items()]
    before["teams"] = {run.renamed.get(name, name): entry for name, entry in before["teams"].items()}
    result = Result([*renames, *differences(before, current())], stopped)
    if dry_run:
        transaction.set_rollback(True)
    return result


def _working_keys() -> dict[int, str]:
    keys = ApiKey.objects.filter(revoked_at=None).select_related("user")
    return {key.pk: f"{key.prefix} ({key.user})" for key in keys if key.state == "active"}


def _unchecked(section: str, entry: Table) -> list[str]:
    fields: list[str] = typed("unchecked", entry.get("unchecked", []), list[str])
    with errors_under("unchecked"):
        check_names(dict.fromkeys(fields), _UNCHECKABLE[section])
    return fields


class _Run:
    def __init__(self, document: Document, prune: bool) -> None:
        self._document = document
        self._prune = prune
        self._errors: dict[str, list[str]] = {}
        self._placed: list[ServedModel] = []  # Those whose workers the file changes.
        self.renamed: dict[str, str] = {}  # Teams' new names, by their old ones.

    def run(self) -> None:
        # Models and workers name each other, limits name models, and teams name users.
        for name in self._document["workers"]:
            with self._entry("workers", name):
                invitations.edit_worker(invitations.named(name), {})
        self._models()
        has_every_model = not self._errors
        users = self._users()
        older_teams = set(Team.objects.values_list("pk", flat=True))
        teams = self._teams()
        # A file holds no secret, so it invites nobody. Nor does its silence revoke anybody.
        self._each(
            "workers", self._document["workers"], find=invitations.named, change=invitations.edit_worker
        )
        if not self._errors:
            self._refuse_barred_workers()
        if self._prune and not self._errors:
            self._refuse_unstated_renames(teams, older_teams)
        if self._errors:  # Without those that only follow from a faulty model.
            own = (at for at in self._errors if has_every_model or not at.endswith(".allowed_models"))
            raise ValidationError({at: self._errors[at] for at in own})
        if self._prune:
            # After the file's teams are made, so that a removed team's keys can pass to them.
            for team in Team.objects.exclude(pk__in=teams):
                team.delete()
            for user in User.people().exclude(pk__in=users).prefetch_related("memberships"):
                if user.memberships.all():  # The file names them, and gives them no limits.
                    edit(user, dict.fromkeys(RESTRICTIONS), USER_FIELDS)
                elif not user.is_superuser:  # Deleting would lose their keys, and their name on their usage.
                    edit(user, {"is_active": False}, USER_FIELDS)
        # Leaving a team may have switched it on since, and the file has the last word.
        for pk, entry in zip(users, self._user_entries.values(), strict=True):
            if entry.get("needs_team") is False:
                edit(User.objects.get(pk=pk), {"needs_team": False}, USER_FIELDS)

    def _refuse_barred_workers(self) -> None:
        for model in self._placed:
            if worker := barred_worker(model):
                self._errors[place("models", model.name, "workers")] = [
                    f"{worker.name} is invited only for other models. Name another worker, or add "
                    f"{model} to {place('workers', worker.name, 'allowed_models')}."
                ]

    def _refuse_unstated_renames(self, listed: list[int], older: set[int]) -> None:
        """A team that goes while its likeness comes would lose its service keys and its spending."""
        kept = {team: set(team.members.all()) for team in Team.objects.filter(pk__in=listed)}
        for team in Team.objects.exclude(pk__in=listed):
            members = set(team.members.all())
            likes = [new for new in kept if members and kept[new] == members]
            likes += [new for new in kept if new.pk not in older]
            service_keys = team.keys.filter(user__service_of=team, revoked_at=None)
            if likes and (team.restricts_anyone or service_keys.exists()):
                self._errors[place("teams", team.name)] = [
                    "Pruning would delete this team, with its service keys and what it has spent. If "
                    f'{likes[0]} is its new name, write `renamed_from = "{team}"` there. '
                    "If not, delete it first, in the dashboard or the admin API."
                ]

    def _models(self) -> None:
        entries = self._document["models"]
        for model in ServedModel.objects.exclude(name__in=entries) if self._prune else ():
            model.delete()
        self._free_aliases()
        fallbacks = {}
        for name, entry in entries.items():
            with self._entry("models", name):
                model = ServedModel.objects.filter(name=name).first() or ServedModel(name=name)
                # What workers may serve is set later, since it names models.
                model.unchecked = [*_unchecked("models", entry), "invitations"]
                placement = model.workers, model.split
                values = self._whole("models", {k: v for k, v in entry.items() if k != "unchecked"})
                edit_model(model, {k: v for k, v in values.items() if k != "fallbacks"}, remove=False)
                if (model.workers, model.split) != placement and "workers" not in model.unchecked:
                    self._placed.append(model)
                if "fallbacks" in values:
                    fallbacks[model] = values["fallbacks"]
        for model, names in fallbacks.items() if not self._errors else ():  # They may name later entries.
            with self._entry("models", model.name):
                edit_model(model, {"fallbacks": names}, remove=False)
        for name, entry in self._document["aliases"].items():
            with self._entry("aliases", name):
                edit_alias(name, entry)

    def _free_aliases(self) -> None:
        """First, so that an alias can move to any other model. One that is listed twice stays, and fails."""
        owners: dict[str, set[str]] = {}
        for name, entry in self._document["models"].items():
            with self._entry("models", name):
                for alias_name in stated_aliases(entry):
                    if alias_name in self._document["aliases"]:
                        message = f"{place('aliases', alias_name)} has this alias too. Keep one of the two."
                        raise ValidationError({"aliases": message})
                    owners.setdefault(alias_name, set()).add(name)
        for alias in Alias.objects.select_related("model").exclude(name__in=self._document["aliases"]):
            if alias.name not in owners and self._prune:
                remove_alias(alias.name)
            elif alias.model.name not in owners.get(alias.name, [alias.model.name]):
                alias.delete()

    @cached_property
    def _user_entries(self) -> dict[str, Table]:
        """Admins first, so that the file can hand the role from the only admin to another."""
        entries = sorted(
            self._document["users"].items(),
            key=lambda item: item[1].get("is_superuser") is not True or item[1].get("is_active") is False,
        )
        return dict(entries)

    def _users(self) -> list[int]:
        known = {user.username: user for user in User.people()}

        def find(name: str) -> User:
            is_exact = "username" in _unchecked("users", self._document["users"][name])
            return known.get(name) or (None if is_exact else User.named(name)) or new_user(name)

        return self._each(
            "users",
            self._user_entries,
            find=find,
            change=lambda user, values: edit(user, values, USER_FIELDS),
        )

    def _teams(self) -> list[int]:
        return self._each(
            "teams",
            self._document["teams"],
            find=self._find_team,
            change=lambda team, values: edit_team(team, values, remove=self._prune),
        )

    def _find_team(self, name: str) -> Team:
        """Once a team has been renamed, `renamed_from` names nobody, and may stay in the file."""
        former_name = typed("renamed_from", self._document["teams"][name].get("renamed_from", ""), str)
        team, former = Team.named(name), Team.named(former_name) if former_name else None
        if former is None or former.name == name.strip():
            return team or Team(name=name.strip())
        if team not in (None, former):
            message = f"Both {former} and {team} exist. Delete the one that should go, or this line."
            raise ValidationError({"renamed_from": message})
        self.renamed[former.name] = name.strip()
        edit(former, {"name": name.strip()}, ["name"])
        return former

    def _each(
        self,
        section: str,
        entries: dict[str, Table],
        *,
        find: Callable[[str], Any],
        change: Callable[[Any, Table], None],
    ) -> list[int]:
        done: dict[int, str] = {}
        for name, entry in entries.items():
            with self._entry(section, name):
                if (row := find(name)).pk in done:
                    raise ValidationError(f"This is {place(section, done[row.pk])} again. Merge the two.")
                row.unchecked = _unchecked(section, entry)
                values = self._whole(section, {k: v for k, v in entry.items() if k != "unchecked"})
                change(row, {k: v for k, v in values.items() if k != "renamed_from"})
                done[row.pk] = name
        return list(done)

    def _whole(self, section: str, entry: Table) -> Table:
        """With `prune`, what an entry leaves out takes its default."""
        check_names(entry, _KEYS[section])
        return dict.fromkeys(_PRUNED[section] if self._prune else ()) | entry

    @contextmanager
    def _entry(self, section: str, name: str) -> Iterator[None]:
        try:
            with errors_under(place(section, name)), transaction.atomic():
                yield
        except ValidationError as error:
            self._errors |= error.message_dict
