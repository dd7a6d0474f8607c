import socket
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.db import connection

from hosting.catalog.models import ServedModel
from hosting.catalog.registration import register
from hosting.core.commands import RussetCommand
from hosting.core.environment import fleet_settings
from hosting.gateway.service import gateway
from hosting.operations import first_start, server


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
            f"(when none is registered: {first_start.default_model()})",
        )
        parser.add_argument(
            "--host", default="127.0.0.1", help="0.0.0.0 serves the network (default: %(default)s)"
        )
        parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")

    def handle(self, models: list[str], host: str, port: int, **options: Any) -> None:
        try:
            listener = server.listen(host, port)
        except (OSError, OverflowError) as error:
            raise CommandError(
                f"Cannot listen on {host}:{port} ({error}). Change --host or --port."
            ) from None
        given = [register(*_name_and_source(model)) for model in models]
        served = list(ServedModel.objects.all()) or [register(None, first_start.default_model())]
        url = settings.PUBLIC_URL or _url(listener)
        welcome = first_start.create_first_admin(url, (given or served)[0].name)
        connection.close()

        def announce() -> None:
            self.stdout.write(f"Russet is serving {', '.join(model.name for model in served)}.\n\n")
            self.stdout.write(f"  API:       {url}/v1\n  Dashboard: {url}/admin/\n{welcome}")
            if fleet_settings.redis_url:
                self.stdout.write("\nWorkers run the models: start `russet worker` on each machine.")
            elif len(served) == 1:
                gateway.load(served[0].spec)
            self.stdout.flush()

        server.serve(listener, announce)


def _name_and_source(text: str) -> tuple[str | None, str]:
    name, equals, source = text.partition("=")
    return (name, source) if equals and not Path(text).is_dir() else (None, text)


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
