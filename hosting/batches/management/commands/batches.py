from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.batches import oversight
from hosting.core.commands import RussetCommand, add_actions, positive_number
from hosting.core.errors import quoted
from hosting.records.models import storable


class Command(RussetCommand):
    help = "List everybody's batches, or cancel one."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = add_actions(parser)
        listing = actions.add_parser("list", help="list batches, newest first")
        listing.add_argument(
            "--last", type=positive_number, default=50, metavar="N", help="default: %(default)s"
        )
        cancel = actions.add_parser("cancel", help="stop a batch; its owner keeps the results so far")
        cancel.add_argument("batch_id", metavar="ID")

    def handle(self, action: str, last: int = 0, batch_id: str = "", **options: Any) -> None:
        batches = oversight.overseen_by()
        if action == "list":
            rows = (
                (each.pk, each.user, each.team_name, each.outcome, each.completed, each.failed, each.total)
                for each in batches[:last]
            )
            self.write_table([("ID", "USER", "TEAM", "STATE", "ANSWERED", "FAILED", "TOTAL"), *rows])
        elif batch := batches.filter(pk=storable(batch_id.strip())).first():
            oversight.cancel(batch)
            self.stdout.write(f"{batch}: {batch.status}")
        else:
            raise CommandError(f"There is no batch {quoted(batch_id)}. `russet batches list` shows them.")
