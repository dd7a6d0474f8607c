from datetime import timedelta
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import transaction
from django.utils import timezone

from hosting.accounts.editing import find_or_create_user, user_for_command
from hosting.accounts.models import DISPLAY_LENGTH, ApiKey, Team, User
from hosting.core.commands import RussetCommand, add_actions, positive_number

MAX_DAYS = 36_500


class Command(RussetCommand):
    help = "Create, list, mark and revoke API keys."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = add_actions(parser)
        create = actions.add_parser("create", help="print a new key, which is shown only this once")
        create.add_argument(
            "user", metavar="USER", nargs="?", help="the key's owner, who is created if need be"
        )
        create.add_argument("--name", default="", help="what the key is for")
        create.add_argument("--days", type=positive_number, help="expire after this many days")
        create.add_argument("--flex", action="store_true", help="run only on what other requests leave")
        create.add_argument("--local-only", action="store_true", help="use no outside model")
        create.add_argument("--team", help="the team to charge, if USER is in several")
        kind = create.add_mutually_exclusive_group()
        kind.add_argument("--admin", action="store_true", help="open the admin API; a new USER is an admin")
        kind.add_argument("--service", action="store_true", help="a key of --team's own, with no USER")
        listing = actions.add_parser("list", help="list keys by their prefix")
        listing.add_argument("user", metavar="USER", nargs="?", help="only this user's")
        flex = actions.add_parser("flex", help="let a key run only on what other requests leave")
        flex.add_argument("--off", action="store_true", help="make it an ordinary key again")
        local = actions.add_parser("local-only", help="keep a key from every outside model")
        local.add_argument("--off", action="store_true", help="lift that")
        revoke = actions.add_parser("revoke", help="revoke a key, at once")
        for action in (flex, local, revoke):
            action.add_argument("key", metavar="KEY", help="the key, or its prefix as `list` shows it")

    def handle(self, action: str, **options: Any) -> None:
        if action == "create":
            self.stdout.write(self._create(options))
        elif action == "list":
            self._list(options["user"])
        elif action == "flex":
            self._mark(_find(options["key"]), flex=not options["off"])
        elif action == "local-only":
            self._keep_local(_find(options["key"]), local_only=not options["off"])
        else:
            self._revoke(_find(options["key"]))

    @transaction.atomic  # A refused key leaves no new user behind.
    def _create(self, options: dict[str, Any]) -> str:
        team = Team.named(options["team"]) if options["team"] else None
        if options["team"] and not team:
            raise CommandError(f"There is no team {options['team']!r}. `russet export` shows them.")
        user = _owner(options["user"], team, service=options["service"], admin=options["admin"])
        days = options["days"]
        expires_at = timezone.now() + timedelta(days=min(days, MAX_DAYS)) if days else None
        fields = {"team": team} | {name: options[name] for name in ("flex", "admin", "local_only")}
        return ApiKey.issue(user, options["name"], expires_at, **fields)[1]

    def _list(self, username: str | None) -> None:
        keys = ApiKey.objects.select_related("user", "team")
        if username:
            keys = keys.filter(user=user_for_command(username))
        rows = [
            (
                k.prefix,
                k.user,
                k.name,
                k.state,
                k.created_at.date(),
                k.expires_at and k.expires_at.date(),
                "flex" if k.flex else "default",
                k.team,
                "admin" if k.admin else "service" if k.is_service else "personal",
                "yes" * k.local_only,
            )
            for k in keys
        ]
        heading = ("PREFIX", "USER", "NAME", "STATE", "CREATED", "EXPIRES", "TIER", "TEAM", "KIND")
        self.write_table([(*heading, "LOCAL ONLY"), *rows])

    def _mark(self, key: ApiKey, *, flex: bool) -> None:
        key.flex = flex
        key.save(update_fields=["flex"])
        self.stdout.write(f"{key.prefix}, a key of {key.user}, has the {'flex' if flex else 'default'} tier.")

    def _keep_local(self, key: ApiKey, *, local_only: bool) -> None:
        key.local_only = local_only
        key.save(update_fields=["local_only"])
        self.stdout.write(f"{key.prefix}, a key of {key.user}, is {'' if local_only else 'not '}local only.")

    def _revoke(self, key: ApiKey) -> None:
        key.revoke()
        self.stdout.write(f"Revoked {key.prefix}, a key of {key.user}.")


def _owner(username: str | None, team: Team | None, *, service: bool, admin: bool) -> User:
    if service and team and username is None:
        return team.service_user()
    if service or username is None:
        raise CommandError("Name a USER or, for a service key, give --service and --team in place of one.")
    user = find_or_create_user(username, is_superuser=admin)
    if not user.is_active:
        raise CommandError(
            f"{user} is deactivated, so a key would not work. Run `russet users activate {user}`."
        )
    if admin and not user.is_admin:
        raise CommandError(f"{user} is not an admin. Run `russet users set {user} --role admin` first.")
    return user


def _find(text: str) -> ApiKey:
    text = text.strip().rstrip("…")
    lookup = {"digest": ApiKey.digest_of(text)} if len(text) > DISPLAY_LENGTH else {"prefix": text}
    keys = list(ApiKey.objects.filter(**lookup))
    if len(keys) != 1:
        raise CommandError(
            f"{len(keys)} keys match. Give the whole key, or a prefix from `russet keys list`."
        )
    return keys[0]
