from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.catalog.aliases import all_aliases, parse_targets, remove_alias, set_targets, targets_in_words
from hosting.core.commands import RussetCommand, add_actions
from hosting.records.sides import USUAL_HOURS, Side, sides_of


class Command(RussetCommand):
    help = "Give models other names, and share a name's requests between models."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = add_actions(parser)
        change = actions.add_parser("set", help="make an alias, or move it")
        change.add_argument("name", metavar="NAME", help="end it in * to match names that begin so")
        change.add_argument("targets", metavar="MODEL[=WEIGHT]", nargs="+", help="such as old=90 new=10")
        change.add_argument("--forget", action="store_true", help="its former models no longer give access")
        actions.add_parser("list", help="list the aliases")
        compare = actions.add_parser("compare", help=f"compare its models over the last {USUAL_HOURS} hours")
        for each in (compare, actions.add_parser("remove", help="remove an alias")):
            each.add_argument("name", metavar="NAME")

    def only_reads(self, options: dict[str, Any]) -> bool:
        return options["action"] in ("list", "compare")

    def handle(self, action: str, name: str = "", **options: Any) -> None:
        if action == "set":
            set_targets(name, parse_targets(" ".join(options["targets"])), forget=options["forget"])
            self.stdout.write(f"{name} now goes to {targets_in_words(all_aliases()[name])}.")
        elif action == "list":
            rows = [(alias, targets_in_words(targets)) for alias, targets in all_aliases().items()]
            self.write_table([("NAME", "MODELS"), *rows])
        elif not (targets := all_aliases().get(name)):
            raise CommandError(f"There is no alias {name!r}. `russet aliases list` shows them.")
        elif action == "compare":
            counts = ("REQUESTS", "ERRORS", "PARSER FAILURES", "FINISH REASONS")
            heading = ("MODEL", "SHARE", *counts, "FIRST TOKEN", "TOKENS A SECOND")
            self.write_table([heading, *map(_row, sides_of(name, targets))])
        else:
            remove_alias(name)
            self.stdout.write(f"Removed {name}.")


def _row(side: Side) -> tuple[object, ...]:
    return (
        side.model,
        "former" if side.is_former else f"{side.share:.1%}",
        side.requests,
        side.errors,
        side.parser_failures,
        ", ".join(f"{reason} {count}" for reason, count in side.finish_reasons.items()),
        side.first_token_ms and f"{side.first_token_ms:.0f} ms",
        side.tokens_per_second and round(side.tokens_per_second),
    )
