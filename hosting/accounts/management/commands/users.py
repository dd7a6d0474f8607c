import argparse
import re
from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.accounts.editing import RESTRICTIONS, USER_FIELDS, new_user
from hosting.accounts.models import Limited, User
from hosting.core import money
from hosting.core.commands import RussetCommand, add_actions
from hosting.core.editing import edit


class Command(RussetCommand):
    help = "Add, list and deactivate users, and set their role and limits."

    def add_arguments(self, parser: CommandParser) -> None:
        self.actions = actions = add_actions(parser)
        actions.add_parser("list", help="list users with their teams and limits")
        for name, summary in (("add", "add a user, with no password"), ("set", "change a role or limits")):
            _add_settings(actions.add_parser(name, help=summary, argument_default=argparse.SUPPRESS))
        for name, summary in (
            ("deactivate", "stop their keys, sessions and replies"),
            ("activate", "undo that"),
        ):
            actions.add_parser(name, help=summary).add_argument("user", metavar="USER")

    def handle(self, action: str, **options: Any) -> None:
        if action == "list":
            self._show(list(User.people().prefetch_related("teams")))
            return
        user = new_user(options["user"]) if action == "add" else User.named(options["user"])
        if user is None:
            raise CommandError(f"There is no user {options['user']!r}. `russet users list` shows them.")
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

    def _show(self, users: list[User]) -> None:
        rows = [
            (
                user,
                "admin" if user.is_superuser else "member",
                "active" if user.is_active else "deactivated",
                ", ".join(map(str, user.teams.all())) or ("needs one" if user.needs_team else ""),
                user.requests_per_minute,
                user.concurrent_requests,
                None if user.token_budget is None else f"{user.token_budget} a {user.budget_period}",
                None if user.allowed_models is None else ", ".join(user.allowed_models) or "no model",
                "yes" * user.local_only,
                None
                if user.cost_budget is None
                else f"{money.in_words(user.cost_budget)} a {user.budget_period}",
            )
            for user in users
        ]
        heading = (
            "USER",
            "ROLE",
            "STATE",
            "TEAMS",
            "A MINUTE",
            "AT ONCE",
            "TOKENS",
            "MODELS",
            "LOCAL ONLY",
            "COST",
        )
        self.write_table([heading, *rows])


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
