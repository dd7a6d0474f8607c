import json
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import CommandError, CommandParser
from django.db.models import Q
from django.forms import model_to_dict
from django.utils import timezone

from hosting.core import money
from hosting.core.commands import RussetCommand, positive_number
from hosting.records.models import Refusal, Request
from hosting.records.times import EXAMPLES, parse_range

TABLE_ROWS = 20


class Command(RussetCommand):
    help = "Show the records of requests, newest first."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="one JSON object a line, with every field")
        parser.add_argument(
            "--refused", action="store_true", help="show those that were not admitted instead"
        )
        parser.add_argument(
            "--last",
            metavar="N",
            type=positive_number,
            help=f"default: {TABLE_ROWS}, or all with --json, --since or --until",
        )
        parser.add_argument("--since", metavar="TIME", default="", help=f"such as {EXAMPLES}")
        parser.add_argument("--until", metavar="TIME", default="", help="to the end of that day or minute")

    def only_reads(self, options: dict[str, Any]) -> bool:
        return True

    def handle(self, last: int | None, **options: Any) -> None:
        try:
            start, end = parse_range(options["since"], options["until"])
        except ValidationError as error:
            raise CommandError(error.messages[0]) from None
        when = (Q(created_at__gte=start) if start else Q()) & (Q(created_at__lte=end) if end else Q())
        last = last or (None if options["json"] or when else TABLE_ROWS)
        show = self._show_refusals if options["refused"] else self._show_records
        show(when, last, options["json"])

    def _show_refusals(self, when: Q, last: int | None, as_json: bool) -> None:
        refusals = Refusal.objects.filter(when).select_related("user")
        if as_json:
            for refusal in refusals[:last].iterator(chunk_size=500):
                self.stdout.write(json.dumps(_refusal_as_json(refusal)))
        else:
            heading = ("TIME", "ID", "USER", "KEY", "ADDRESS", "ROUTE", "MODEL", "STATUS", "CODE", "MESSAGE")
            self.write_table([heading, *map(_refusal_as_row, refusals[:last])])

    def _show_records(self, when: Q, last: int | None, as_json: bool) -> None:
        records = Request.objects.filter(when).select_related("user", "key", "team")
        if as_json:
            for record in records.prefetch_related("parser_failures")[:last].iterator(chunk_size=500):
                self.stdout.write(json.dumps(_as_json(record)))
        else:
            heading = (
                "TIME",
                "ID",
                "USER",
                "MODEL",
                "STATUS",
                "REASON",
                "TOKENS",
                "PARSER FAILURES",
                "SECONDS",
                "MOSTLY",
                "CACHE MISS",
            )
            self.write_table([heading, *map(_as_row, records[:last].iterator(chunk_size=500))])


def _as_json(record: Request) -> dict[str, Any]:
    return model_to_dict(record, exclude=["reserved_tokens", "reserved_cost", "parser_failure_count"]) | {
        "created_at": record.created_at.isoformat(),
        "user": record.user and record.user.username,
        "key": record.key and record.key.prefix,
        "team": record.team and record.team.name,
        "cost": money.rounded(record.cost),
        "finish_reason": record.finish_reason or None,
        "cache_miss": record.cache_miss or None,
        "parser_failures": [
            model_to_dict(failure, fields=["kind", "format", "choice", "position"])
            for failure in sorted(record.parser_failures.all(), key=lambda failure: failure.pk)
        ],
    }


def _refusal_as_json(refusal: Refusal) -> dict[str, Any]:
    return model_to_dict(refusal, exclude=["key_prefix"]) | {
        "created_at": refusal.created_at.isoformat(),
        "user": refusal.user and refusal.user.username,
        "key": refusal.key_prefix or None,
    }


def _first_cells(row: Request | Refusal) -> tuple[object, ...]:
    return f"{timezone.localtime(row.created_at):%Y-%m-%d %H:%M:%S}", row.id, row.user


def _refusal_as_row(refusal: Refusal) -> tuple[object, ...]:
    sent = (refusal.key_prefix, refusal.address, refusal.route, refusal.model)
    said = f"{refusal.message} {refusal.cause}".strip()
    return (*_first_cells(refusal), *sent, refusal.status, refusal.code, said)


def _as_row(record: Request) -> tuple[object, ...]:
    return (
        *_first_cells(record),
        record.model,
        record.outcome,
        record.finish_reason or record.error_code,
        f"{record.prompt_tokens}+{record.completion_tokens}",
        record.parser_failure_count,
        record.duration_ms and f"{record.duration_ms / 1000:.1f}",
        record.longest_phase,
        record.cache_miss,
    )
