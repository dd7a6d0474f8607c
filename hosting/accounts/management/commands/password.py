from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.accounts.models import User
from hosting.core.commands import RussetCommand


class Command(RussetCommand):
    help = "Give a user a new random password and print it. Their sessions end; their keys stay."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("user", metavar="USER", nargs="?", default="admin", help="default: admin")

    def handle(self, **options: Any) -> None:
        user = User.named(options["user"])
        if user is None:
            admins = ", ".join(User.objects.filter(is_superuser=True).values_list("username", flat=True))
            hint = f"The admins are: {admins}." if admins else "`russet serve` creates the first admin."
            raise CommandError(f"There is no user {options['user']!r}. {hint}")
        # Always a rescue, since this shell may lack the settings that the gateway has.
        self.stdout.write(user.reset_password(rescue=True))
        if not user.uses_password:
            self.stderr.write("It works for an hour, since single sign-on takes the place of passwords.", str)
