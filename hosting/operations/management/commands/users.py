import argparse
import re
from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.accounts.editing import RESTRICTIONS, USER_FIELDS, new_user, no_such_user, user_for_command
from hosting.accounts.models import Limited, User
from hosting.core import money
from hosting.core.commands import RussetCommand, add_actions
from hosting.core.editing import edit
from hosting.erasure.erasing import erase
from hosting.erasure.person import Person


class Command(RussetCommand):
    help = "Add, list, deactivate and erase users, and set their role and limits."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = add_actions(parser)
        actions.add_parser("list", help="list users with their teams and limits")
        for name, summary in (("add", "add a user, with no password"), ("set", "change a role or limits")):
            _add_settings(actions.add_parser(name, help=summary, argument_default=argparse.SUPPRESS))
        for name, summary in (
            ("deactivate", "stop their keys, sessions and replies"),
            ("activate", "undo that"),
        ):
            actions.add_parser(name, help=summary).add_argument("user", metavar="USER")
        erasing = actions.add_parser("erase", help="remove a person's text, name and address for good")
        erasing.add_argument("user", metavar="USER", help="who may have been deleted already")
        erasing.add_argument("--yes", action="store_true", help="confirms it")

    def handle(self, action: str, **options: Any) -> None:
        if action == "list":
            self._show(list(User.people().prefetch_related("teams")))
        elif action == "erase":
            self._erase(options["user"], is_confirmed=options["yes"])
        else:
            self._edit(action, options)

    def _edit(self, action: str, options: dict[str, Any]) -> None:
        user = (new_user if action == "add" else user_for_command)(options["user"])
        values = {field: options[field] for field in ("needs_team", *RESTRICTIONS) if field in options}
        if "role" in options:
            values["is_superuser"] = options["role"] == "admin"
        if action in ("activate", "deactivate"):
            values["is_active"] = action == "activate"
        if action == "set" and not values:
            raise CommandError(
                "Say what to set, such as --role admin. `russet users set --help` lists it all."
            )
        edit(user, values, USER_FIELDS)
        self._show([user])

    def _erase(self, name: str, *, is_confirmed: bool) -> None:
        if (person := Person.named(name)) is None:
            raise no_such_user(name)
        if not is_confirmed:
            raise CommandError(
                f"This deletes {person.user or name} with their keys, conversations and files, "
                "takes their name out of the audit log, and deletes the snapshots from before upgrades. "
                "Requests wait while the database is rewritten. It cannot be undone. To go ahead, add --yes."
            )
        remains = erase(person)
        self.stdout.write("Erased. Backups that were taken earlier still hold them.")
        if remains:
            self.stderr.write(remains)

    def _show(self, users: list[User]) -> None:
        limits = ("A MINUTE", "AT ONCE", "TOKENS", "MODELS", "LOCAL ONLY", "COST")
        self.write_table([("USER", "ROLE", "STATE", "TEAMS", *limits), *map(_row, users)])


def _row(user: User) -> tuple[object, ...]:
    return (
        user,
        "admin" if user.is_superuser else "member",
        "active" if user.is_active else "deactivated",
        ", ".join(map(str, user.teams.all())) or ("needs one" if user.needs_team else ""),
        user.requests_per_minute,
        user.concurrent_requests,
        None if user.token_budget is None else f"{user.token_budget} a {user.budget_period}",
        None if user.allowed_models is None else ", ".join(user.allowed_models) or "no model",
        "yes" * user.local_only,
        None if user.cost_budget is None else f"{money.in_words(user.cost_budget)} a {user.budget_period}",
    )


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("user", metavar="USER")
    parser.add_argument("--role", choices=["admin", "member"], type=str.lower)
    parser.add_argument(
        "--needs-team", action=argparse.BooleanOptionalAction, help="spend only through a team"
    )
    parser.add_argument("--local-only", action=argparse.BooleanOptionalAction, help="use no outside model")
    for flag in ("--requests-per-minute", "--concurrent-requests", "--token-budget"):
        parser.add_argument(flag, metavar="N", type=_limit, help="`none` lifts it, and 0 blocks the user")
    parser.add_argument(
        "--cost-budget", metavar="AMOUNT", type=money.money_argument, help="in money; `none` lifts it"
    )
    parser.add_argument("--budget-period", choices=Limited.Period.values, type=str.lower)
    parser.add_argument("--allowed-models", metavar="NAME,NAME", type=_names, help="`all` lifts it")


def _limit(text: str) -> int | None:
    if (text := text.strip().lower()) == "none":
        return None
    if not re.fullmatch(r"[0-9]{1,30}|[0-9]{1,3}([,_][0-9]{3}){1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up, nor `none`")
    return int(text.replace(",", ""))


def _names(text: str) -> list[str] | None:
    return None if text.strip().lower() == "all" else text.replace(",", " ").split()
