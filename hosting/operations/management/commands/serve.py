import socket
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.db import connection

from hosting.catalog.registration import register_flag
from hosting.core.commands import RussetCommand
from hosting.core.environment import fleet_settings
from hosting.operations import first_start, server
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
        parser.add_argument(
            "--host", default="127.0.0.1", help="0.0.0.0 serves the network (default: %(default)s)"
        )
        parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")

    def handle(self, models: list[str], host: str, port: int, **options: Any) -> None:
        if not fleet_settings.redis_url and (reason := why_unsupported()):
            raise CommandError(reason)
        try:
            listener = server.listen(host, port)
        except (OSError, OverflowError) as error:
            raise CommandError(
                f"Cannot listen on {host}:{port} ({error}). Change --host or --port."
            ) from None
        with staying_awake():  # From before the download, which may take an hour.
            self._serve(listener, models)

    def _serve(self, listener: socket.socket, models: list[str]) -> None:
        given = []
        for flag in models:
            model, note = register_flag(*_name_and_source(flag))
            given.append(model)
            if note:
                self.stdout.write(note)
        served = first_start.served_models()
        url = settings.PUBLIC_URL or server.url_of(*listener.getsockname()[:2])
        greeting = first_start.greeting(url, served, given)
        connection.close()

        def announce() -> None:
            self.stdout.write(greeting)
            self.stdout.flush()
            first_start.load_only_model(served)

        server.serve(listener, announce)


def _name_and_source(text: str) -> tuple[str | None, str]:
    name, equals, source = text.partition("=")
    return (name, source) if equals and not Path(text).is_dir() else (None, text)
