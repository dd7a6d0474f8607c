"""The configuration as nested tables, read from a file or from the database, and how two of them differ."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.db.models import Model

from hosting.accounts.editing import TEAM_FIELDS, USER_FIELDS, team_values, teams_with_members
from hosting.accounts.models import LIMIT_FIELDS, Membership, Team, User
from hosting.catalog.aliases import all_aliases
from hosting.catalog.editing import MODEL_FIELDS, model_values
from hosting.catalog.models import ServedModel
from hosting.catalog.models.workers import barred_worker
from hosting.core.editing import check_names, defaults_of, typed, values_of
from hosting.workers.invitations import WORKER_FIELDS
from hosting.workers.models import Worker

Table = dict[str, Any]
Document = dict[str, dict[str, Table]]  # By section, then by name.

SECTIONS = ("models", "aliases", "teams", "users", "workers")


def parse(text: str) -> Document:
    """Checks no more than that each entry is a table in a known section."""
    tables = tomllib.loads(text)
    check_names(tables, SECTIONS)
    return {
        section: {
            typed(place(section, name), name, str): typed(place(section, name), entry, dict)
            for name, entry in typed(section, tables.get(section, {}), dict).items()
        }
        for section in SECTIONS
    }


def current() -> Document:
    """Only what differs from the defaults. The fields are chosen by name, and none is a secret."""
    models = ServedModel.objects.all()
    teams = teams_with_members()
    workers = Worker.objects.filter(is_embedded=False)
    return {
        "models": {model.name: _stated(model_values(model), ServedModel, MODEL_FIELDS) for model in models},
        "aliases": {name: {"targets": each} for name, each in all_aliases().items() if len(each) > 1},
        "teams": {team.name: _team(team) for team in teams},
        "users": {u.username: _stated(values_of(u, USER_FIELDS), User, USER_FIELDS) for u in User.people()},
        "workers": {w.name: _stated(values_of(w, WORKER_FIELDS), Worker, WORKER_FIELDS) for w in workers},
    }


def exported() -> Document:
    """`current`, where `unchecked` names the values that may stand, but that no edit could make anew."""
    document = current()
    registered = document["models"].keys()
    spellings = Counter(name.casefold() for name in document["users"])

    def names_removed_model(limits: Table) -> bool:
        return not registered >= set(limits.get("allowed_models", ()))

    def mark(entry: Table, **outdated: bool) -> None:
        if fields := [field for field, is_outdated in outdated.items() if is_outdated]:
            entry["unchecked"] = fields

    workers = set(Worker.objects.filter(revoked_at=None).values_list("name", flat=True))
    for model in ServedModel.objects.all():
        is_unplaceable = not workers >= set(model.workers) or bool(barred_worker(model))
        mark(document["models"].get(model.name, {}), workers=is_unplaceable)
    for name, entry in document["users"].items():
        mark(entry, username=spellings[name.casefold()] > 1, allowed_models=names_removed_model(entry))
    for entry in document["workers"].values():
        mark(entry, allowed_models=names_removed_model(entry))
    for team in teams_with_members():
        entry = document["teams"].get(team.name, {})
        shares = any(place.excesses(team) for place in team.memberships.all())
        shares |= any(map(names_removed_model, entry.get("member_limits", {}).values()))
        mark(entry, allowed_models=names_removed_model(entry), member_limits=shares)
    return document


def differences(old: Table, new: Table, within: tuple[str, ...] = ()) -> Iterator[str]:
    """A line for each: `+` is added, `~` is changed and `-` is removed."""
    for key in old | new:
        at, was, now = place(*within, key), old.get(key), new.get(key)
        if isinstance(was, dict) or isinstance(now, dict):
            if len(within) == 1 and None in (was, now):
                yield f"{'-' if now is None else '+'} {at}"
            if len(within) > 1 or now is not None:
                yield from differences(was or {}, now or {}, (*within, key))
        elif was is None:
            yield f"+ {at} = {_shown(now)}"
        elif now is None:
            yield f"- {at} = {_shown(was)}"
        elif was != now:
            yield f"~ {at}: {_shown(was)} -> {_shown(now)}"


def place(*keys: str) -> str:
    """As TOML writes a dotted key."""
    return ".".join(key if re.fullmatch(r"[\w-]+", key) else _shown(key) for key in keys)


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def _team(team: Team) -> Table:
    values = team_values(team)
    shares = {name: _stated(own, Membership, LIMIT_FIELDS) for name, own in values["member_limits"].items()}
    return _stated(values | {"member_limits": shares}, Team, TEAM_FIELDS)


def _stated(values: Table, model: type[Model], fields: tuple[str, ...]) -> Table:
    defaults = defaults_of(model, fields)
    # An empty list of aliases or members says nothing, but one of allowed models forbids them all.
    return {
        key: value
        for key, value in values.items()
        if value != defaults.get(key) and (key in defaults or value not in ([], {}))
    }
