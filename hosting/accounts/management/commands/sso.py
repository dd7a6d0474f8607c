from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.accounts.editing import user_for_command
from hosting.accounts.models import RefreshToken, User
from hosting.core.commands import RussetCommand, add_actions
from hosting.core.environment import sso_settings


class Command(RussetCommand):
    help = "Say which user a person at the single sign-on provider is."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = add_actions(parser)
        actions.add_parser("list", help="list the users who are linked, with their subjects")
        link = actions.add_parser("link", help="let a subject sign in as an existing user")
        unlink = actions.add_parser("unlink", help="undo that, and leave the user an ordinary account")
        for action in (link, unlink):
            action.add_argument("user", metavar="USER")
        link.add_argument("subject", metavar="SUBJECT", help="the provider's id for them: the claim `sub`")

    def handle(self, action: str, **options: Any) -> None:
        if action == "list":
            self._show(list(User.objects.exclude(oidc_subject="")))
            return
        user = user_for_command(options["user"])
        if action == "unlink":
            user.link_identity("")
        elif not sso_settings.issuer:
            raise CommandError(
                "Set RUSSET_OIDC_ISSUER and the client's settings, as they are for the gateway."
            )
        elif subject := options["subject"].strip():
            user.link_identity(subject)
        else:
            raise CommandError("SUBJECT is empty. Give the provider's id for the person.")
        self._show([user])

    def _show(self, users: list[User]) -> None:
        askable = set(RefreshToken.usable().values_list("user", flat=True))
        rows = [
            (
                u,
                u.oidc_issuer,
                u.oidc_subject,
                u.oidc_confirmed_at and u.oidc_confirmed_at.date(),
                "lapsed" if u.has_lapsed else "current",
                "yes" if u.pk in askable else "no",
            )
            for u in users
        ]
        self.write_table([("USER", "ISSUER", "SUBJECT", "CONFIRMED", "KEYS", "RECHECKED"), *rows])
