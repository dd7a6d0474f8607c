import ipaddress
import socket
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management import CommandError, CommandParser
from django.db import connection

from hosting.catalog.registration import register_flag
from hosting.core.commands import RussetCommand
from hosting.core.environment import fleet_settings
from hosting.operations import first_start, listening, server
from inference.environment import SettingError
from inference.machine import staying_awake, why_unsupported


class Command(RussetCommand):
    help = (
        "Migrate, register the given models, and serve the API and the dashboard. "
        "With RUSSET_REDIS_URL set, workers run the models; otherwise this machine does."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--model",
            dest="models",
            metavar="[NAME=]SOURCE",
            action="append",
            default=[],
            help="a Hugging Face id or a folder, which stays registered; may be repeated "
            f"(at the first start, if there is none: {first_start.default_model()})",
        )
        listening.add_arguments(parser)
        parser.add_argument(
            "--inherit-socket",
            action="store_true",
            help="serve the port that systemd or launchd has opened, in place of --host and --port",
        )

    def handle(self, models: list[str], host: str, port: int, **options: Any) -> None:
        if not fleet_settings.redis_url and (reason := why_unsupported()):
            raise CommandError(reason)
        is_inherited = options["inherit_socket"]
        try:
            listener = listening.inherit() if is_inherited else listening.listen(host, port)
        except SettingError as error:
            raise CommandError(error) from None
        if settings.DEBUG and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            raise CommandError("RUSSET_DEBUG would show Russet's internals to the network. Unset it.")
        with staying_awake():  # From before the download, which may take an hour.
            self._serve(listener, models, is_inherited)

    def _serve(self, listener: socket.socket, models: list[str], is_inherited: bool) -> None:
        given = []
        for flag in models:
            try:
                model, note = register_flag(*_name_and_source(flag))
            except ValidationError as error:
                raise CommandError(f"--model {flag}: {' '.join(error.messages)}") from None
            given.append(model)
            if note:
                self.stdout.write(note)
        served = first_start.served_models()
        url = settings.PUBLIC_URL or listening.url_of(*listener.getsockname()[:2])
        greeting = first_start.greeting(url, served, given)
        connection.close()

        def announce() -> None:
            self.stdout.write(greeting)
            self.stdout.flush()
            first_start.load_only_model(served)

        server.serve(listener, announce, is_inherited=is_inherited)


def _name_and_source(text: str) -> tuple[str | None, str]:
    name, equals, source = text.partition("=")
    return (name, source) if equals and not Path(text).is_dir() else (None, text)
