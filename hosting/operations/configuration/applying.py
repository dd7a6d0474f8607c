"""Makes the database agree with a document.

Nothing is planned ahead. The edits are made in one transaction, under the rules that every other edit meets,
and the changes are the difference between the database before and after. A dry run or any error then rolls
it all back. So a dry run shows exactly what a real one does, and one run names every faulty entry.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from hosting.accounts.editing import ROSTER_KEYS, USER_FIELDS, edit_team, new_user
from hosting.accounts.models import LIMIT_FIELDS, ApiKey, Team, User
from hosting.catalog.editing import MODEL_FIELDS, edit_model, stated_aliases
from hosting.catalog.models import Alias, ServedModel
from hosting.core.editing import check_names, edit, errors_under, typed
from hosting.core.rows import lock_edits
from hosting.operations.configuration.document import Document, Table, current, differences, place

_KEYS = {"models": (*MODEL_FIELDS, "aliases"), "teams": (*LIMIT_FIELDS, *ROSTER_KEYS), "users": USER_FIELDS}
# Silence brings no leaver back, and erases no name that a sign-in gave.
_PRUNED = _KEYS | {"users": ("is_superuser", *LIMIT_FIELDS)}
_UNCHECKABLE = {"teams": ("allowed_models", "member_limits"), "users": ("allowed_models", "username")}


@dataclass(frozen=True)
class Result:
    changes: list[str]
    stopped_keys: list[str]


@transaction.atomic
def apply(document: Document, *, prune: bool, dry_run: bool) -> Result:
    """Raises a ValidationError by place, and then nothing has changed."""
    lock_edits()
    before, keys = current(), _working_keys()
    _Run(document, prune).run()
    stopped = [keys[pk] for pk in sorted(keys.keys() - _working_keys().keys())]
    result = Result(list(differences(before, current())), stopped)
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

    def run(self) -> None:
        # Limits name models, and teams name users.
        self._models()
        has_every_model = not self._errors
        users = self._users()
        teams = self._teams()
        if self._errors:  # Without those that only follow from a faulty model.
            own = (at for at in self._errors if has_every_model or not at.endswith(".allowed_models"))
            raise ValidationError({at: self._errors[at] for at in own})
        if self._prune:
            # After the file's teams are made, so that a removed team's keys can pass to them.
            for team in Team.objects.exclude(pk__in=teams):
                team.delete()
            for user in User.people().exclude(pk__in=users).prefetch_related("memberships"):
                if user.memberships.all():  # The file names them, and gives them no limits.
                    edit(user, dict.fromkeys(LIMIT_FIELDS), USER_FIELDS)
                elif not user.is_superuser:  # Deleting would lose their keys, and their name on their usage.
                    edit(user, {"is_active": False}, USER_FIELDS)

    def _models(self) -> None:
        entries = self._document["models"]
        for model in ServedModel.objects.exclude(name__in=entries) if self._prune else ():
            model.delete()
        self._free_aliases()
        for name, entry in entries.items():
            with self._entry("models", name):
                model = ServedModel.objects.filter(name=name).first() or ServedModel(name=name)
                edit_model(model, self._whole("models", entry), remove=self._prune)

    def _free_aliases(self) -> None:
        """First, so that an alias can move to any other model. One that is listed twice stays, and fails."""
        owners: dict[str, set[str]] = {}
        for name, entry in self._document["models"].items():
            with self._entry("models", name):
                for alias_name in stated_aliases(entry):
                    owners.setdefault(alias_name, set()).add(name)
        for alias in Alias.objects.select_related("model"):
            if alias.model.name not in owners.get(alias.name, ()) and (self._prune or alias.name in owners):
                alias.delete()

    def _users(self) -> list[int]:
        # Admins first, so that the file can hand the role from the only admin to another.
        entries = sorted(
            self._document["users"].items(),
            key=lambda item: item[1].get("is_superuser") is not True or item[1].get("is_active") is False,
        )
        known = {user.username: user for user in User.people()}

        def find(name: str) -> User:
            is_exact = "username" in _unchecked("users", self._document["users"][name])
            return known.get(name) or (None if is_exact else User.named(name)) or new_user(name)

        return self._each(
            "users",
            dict(entries),
            find=find,
            change=lambda user, values: edit(user, values, USER_FIELDS),
        )

    def _teams(self) -> list[int]:
        return self._each(
            "teams",
            self._document["teams"],
            find=lambda name: Team.named(name) or Team(name=name.strip()),
            change=lambda team, values: edit_team(team, values, remove=self._prune),
        )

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
                change(row, self._whole(section, {k: v for k, v in entry.items() if k != "unchecked"}))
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
