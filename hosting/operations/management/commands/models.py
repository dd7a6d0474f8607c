import argparse
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.catalog.models import ServedModel, tool_formats
from hosting.catalog.registration import register
from hosting.core.commands import RussetCommand, add_actions, positive_number
from hosting.core.errors import ApiError
from hosting.workers import disks
from inference.kinds import KINDS, POOLINGS

OPTIONAL_FIELDS = (
    "kind",
    "pooling",
    "adapter",
    "draft",
    "chat_template",
    "tool_format",
    "context_limit",
    "trust_remote_code",
    "pinned",
)
KV_BITS = {"8": 8, "4": 4, "off": None}


class Command(RussetCommand):
    help = "Add, list and remove models. A running server sees a change at once."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = add_actions(parser)
        add = actions.add_parser("add", help="register a model, or change the one of this name")
        add.add_argument("name", metavar="NAME", help="what clients ask for")
        add.add_argument("source", metavar="SOURCE", help="a Hugging Face id or a folder")
        add.add_argument("--kind", help=f"if the files do not say: {', '.join(KINDS)}")
        add.add_argument("--pooling", help=f"of an embedding model, if they do not: {', '.join(POOLINGS)}")
        add.add_argument("--adapter", metavar="SOURCE", help="a LoRA adapter")
        add.add_argument(
            "--draft",
            metavar="SOURCE",
            help="a small model or drafter that guesses tokens ahead; `off` leaves out the model's own head",
        )
        add.add_argument(
            "--chat-template", metavar="FILE", type=_text_of, help="in place of the checkpoint's"
        )
        add.add_argument(
            "--tool-format", choices=dict(tool_formats()), metavar="FORMAT", help="one of %(choices)s"
        )
        add.add_argument(
            "--context-limit", metavar="TOKENS", type=positive_number, help="below the model's own"
        )
        add.add_argument("--kv-bits", choices=KV_BITS, type=str.lower, help="quantize the KV cache")
        switch = argparse.BooleanOptionalAction
        add.add_argument("--trust-remote-code", action=switch, help="run Python from the checkpoint")
        add.add_argument("--pin", dest="pinned", action=switch, help="keep it loaded")
        add.add_argument("--no-download", action="store_true", help="leave that to its first request")
        actions.add_parser("list", help="list the registered models")
        prune = actions.add_parser(
            "prune", help="delete what Russet downloaded and no model uses, everywhere"
        )
        prune.add_argument("--dry-run", action="store_true", help="only say what would be deleted")
        remove = actions.add_parser("remove", help="unregister a model; its files and records stay")
        remove.add_argument("name", metavar="NAME")

    def handle(self, action: str, **options: Any) -> None:
        if action == "add":
            fields = {field: options[field] for field in OPTIONAL_FIELDS if options[field] is not None}
            if bits := options["kv_bits"]:
                fields["kv_bits"] = KV_BITS[bits]
            model = register(
                options["name"], options["source"], download=not options["no_download"], **fields
            )
            self.stdout.write(f"Registered {model.name}, from {model.source}.")
        elif action == "prune":
            self._prune(dry_run=options["dry_run"])
        elif action == "list":
            rows = [
                (model.name, model.source, ", ".join(map(str, model.aliases.all())), "yes" * model.pinned)
                for model in ServedModel.objects.prefetch_related("aliases")
            ]
            self.write_table([("NAME", "SOURCE", "ALIASES", "PINNED"), *rows])
        elif ServedModel.objects.filter(name=options["name"]).delete()[0]:
            self.stdout.write(f"Removed {options['name']}.")
        else:
            raise CommandError(f"There is no model {options['name']!r}. `russet models list` shows them.")

    def _prune(self, *, dry_run: bool) -> None:
        try:
            machines = disks.prune(dry_run=dry_run)
        except ApiError as error:
            raise CommandError(error.message) from None
        rows = [(x.name, y.source, y.commit[:12], disks.size(y.bytes)) for x in machines for y in x.pruned]
        if rows:
            self.write_table([("MACHINE", "SOURCE", "COMMIT", "SIZE"), *rows])
        freed = disks.size(sum(each.pruned_bytes for each in machines))
        self.stdout.write(f"{'Would free' if dry_run else 'Freed'} {freed}.")
        for each in machines:
            if each.error:
                self.stderr.write(f"{each.name} was left out. {each.error}")


def _text_of(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path} as UTF-8 text ({error})") from None
