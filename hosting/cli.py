"""The `russet` command: a short menu of Django's management commands, and the worker."""

import argparse
import gc
import io
import os
import sys

from hosting.operations import listening
from inference.environment import SettingError
from inference.version import VERSION

COMMANDS = {
    "serve": "serve the API and the dashboard",
    "worker": "run models for a fleet",
    "workers": "invite, list, drain and revoke workers",
    "keys": "create, list and revoke API keys",
    "users": "add, list, deactivate and erase users; set roles and limits",
    "models": "add, place, update and remove models, and prune their downloads",
    "aliases": "give models other names, and share a name between models",
    "apply": "make models, teams and users agree with a TOML file",
    "export": "print that file",
    "requests": "show the records of recent requests",
    "batches": "list everybody's batches, or cancel one",
    "password": "give a user a new password",
    "sso": "link users to the single sign-on provider",
    "backup": "save the database, beside a running server",
    "restore": "load a backup into an empty installation, and release its access",
    "doctor": "check the database, Redis, MLX and the workers",
    "bench": "check and time a model on this machine",
    "manage": "run a Django management command, such as `check --deploy`",
}


def main() -> int:
    menu = argparse.ArgumentParser(
        prog="russet",
        description="A private, OpenAI-compatible model service. Settings come from RUSSET_* variables.",
        epilog="`russet COMMAND --help` says more.",
    )
    menu.add_argument("--version", action="version", version=f"russet {VERSION}")
    commands = menu.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = menu.parse_args(sys.argv[1:2] or ["--help"]).command
    try:
        return _run(command, sys.argv[2:])
    except SettingError as error:
        sys.exit(f"russet: {error}")
    except KeyboardInterrupt:
        return 130


def _run(command: str, arguments: list[str]) -> int:
    if command == "worker":
        from inference.fleet import worker

        return worker.main(arguments)

    if command == "serve":
        listening.listen_early(arguments)

    import django
    from django.core.management import execute_from_command_line

    os.environ["DJANGO_SETTINGS_MODULE"] = "hosting.settings"
    # By default Python looks for garbage after every 700 objects, which makes importing a third slower.
    gc.set_threshold(20_000)
    django.setup()
    gc.freeze()  # What is imported stays, so it need not be searched again, even at exit.
    if isinstance(sys.stdout, io.TextIOWrapper):  # TOML is UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    execute_from_command_line(["russet", *([] if command == "manage" else [command]), *arguments])
    return 0
