import contextlib
import sys
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import CommandError, CommandParser

from hosting.catalog.commits import asked_ahead
from hosting.catalog.editing import new_sources
from hosting.catalog.models import ServedModel
from hosting.core.commands import RussetCommand
from hosting.operations.configuration.applying import Result, apply
from hosting.operations.configuration.document import Document, parse

MAX_BYTES = 4 * 2**20


class Command(RussetCommand):
    help = "Make models, teams and users agree with a TOML file: all of it, or none of it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="as `russet export` writes it; - for standard input")
        parser.add_argument("--dry-run", action="store_true", help="show the changes, and make none")
        parser.add_argument("--prune", action="store_true", help="remove what the file leaves out")

    def handle(self, file: str, prune: bool, dry_run: bool, **options: Any) -> None:
        try:
            document = _read(file)
            if prune and not any(document.values()):
                raise CommandError(
                    f"{file} names nothing, so --prune would remove everything. Check the file."
                )
            # Relative folders are the file's.
            with contextlib.chdir(Path(file).expanduser().parent), asked_ahead(_new_sources(document)):
                result = apply(document, prune=prune, dry_run=dry_run)
                has_kept = not prune and _would_prune(document, result.changes if dry_run else [])
        except ValidationError as error:
            faults = (f"{file}: {place}: {texts[0]}" for place, texts in error.message_dict.items())
            raise CommandError("\n".join(["Nothing was changed.", *faults])) from None
        self._report(result, dry_run)
        if has_kept:
            self.stderr.write("What the file leaves out is kept. `--prune --dry-run` shows it.", str)

    def _report(self, result: Result, dry_run: bool) -> None:
        for line in result.changes:
            self.stdout.write(line)
        for key in result.stopped_keys:
            self.stdout.write(f"! The key {key} stops working.")
        count = f"{len(result.changes)} change{'s' * (len(result.changes) > 1)}"
        summary = f"Dry run: {count} would be made." if dry_run else f"Made {count}."
        self.stdout.write(summary if result.changes else "No changes.")


def _new_sources(document: Document) -> list[object]:
    models = ServedModel.objects.in_bulk(field_name="name")
    return [
        each for name, entry in document["models"].items() for each in new_sources(models.get(name), entry)
    ]


def _would_prune(document: Document, pending: list[str]) -> bool:
    """Whoever has deleted a line from the file should learn why nothing happened."""
    try:
        return apply(document, prune=True, dry_run=True).changes != pending
    except ValidationError:
        return True


def _read(file: str) -> Document:
    try:
        with (
            contextlib.nullcontext(sys.stdin.buffer)
            if file == "-"
            else Path(file).expanduser().open("rb") as stream
        ):
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise CommandError(f"{file} is larger than {MAX_BYTES // 2**20} MiB. Apply it in parts.")
        return parse(data.decode("utf-8-sig"))
    except OSError as error:
        raise CommandError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CommandError(f"{file} is not UTF-8 text (at line {line}). Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:  # A number of thousands of digits is no TOMLDecodeError.
        raise CommandError(f"{file} is not valid TOML: {error}.") from None
