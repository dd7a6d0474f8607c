from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.operations.management.commands import serve


class Command(serve.Command):
    help = "The same as `serve`. Django's own development server speaks only WSGI, and so cannot stream."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("address", metavar="[HOST:]PORT", nargs="?")
        parser.add_argument("--noreload", action="store_true", help="it never reloads")

    def handle(self, models: list[str], host: str, port: int, **options: Any) -> None:
        given_host, _, given_port = (options["address"] or str(port)).rpartition(":")
        if not given_port.isdecimal():
            raise CommandError(f"{given_port!r} is not a port. Write the address as 8000 or 0.0.0.0:8000.")
        super().handle(models, given_host.strip("[]") or host, int(given_port), **options)
