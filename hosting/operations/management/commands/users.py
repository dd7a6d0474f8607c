"""Adds `erase` to the command of the accounts app, which lies below the apps that erasing reaches into."""

from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.accounts.management.commands import users
from hosting.erasure.erasing import erase
from hosting.erasure.person import Person


class Command(users.Command):
    help = "Add, list, deactivate and erase users, and set their role and limits."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        erasing = self.actions.add_parser("erase", help="remove a person's text, name and address for good")
        erasing.add_argument("user", metavar="USER", help="who may have been deleted already")
        erasing.add_argument("--yes", action="store_true", help="confirms it")

    def handle(self, action: str, **options: Any) -> None:
        if action != "erase":
            super().handle(action, **options)
            return
        if (person := Person.named(options["user"])) is None:
            raise CommandError(f"There is no user {options['user']!r}. `russet users list` shows them.")
        if not options["yes"]:
            raise CommandError(
                f"This deletes {person.user or options['user']} with their keys, conversations and files, "
                "takes their name out of the audit log, and deletes the snapshots from before upgrades. "
                "Requests wait while the database is rewritten. It cannot be undone. To go ahead, add --yes."
            )
        remains = erase(person)
        self.stdout.write("Erased. Backups that were taken earlier still hold them.")
        if remains:
            self.stderr.write(remains)
