import argparse
import time
from typing import Any

from django.core.management import CommandError, CommandParser
from django.utils import timezone

from hosting.core.commands import RussetCommand, add_actions, positive_number
from hosting.core.environment import fleet_settings
from hosting.core.errors import ApiError
from hosting.workers import disks, invitations, maintenance, visits
from hosting.workers.roster import ListedWorker, roster, seen_within
from inference.fleet import connections
from inference.status import HostStatus

HELP = {
    "drain": "send it no new requests; those that it has finish or move",
    "resume": "send it requests again",
    "revoke": "end its token at once; its replies carry on elsewhere",
    "forget": "stop listing one that is gone for good",
}


class Command(RussetCommand):
    help = "Invite and list workers, and take one out of service or put it back."

    def only_reads(self, options: dict[str, Any]) -> bool:
        return options["action"] in ("list", "disks")

    def add_arguments(self, parser: CommandParser) -> None:
        actions = add_actions(parser)
        invite = actions.add_parser(
            "invite", help="print the token with which a Mac joins, in place of any other"
        )
        invite.add_argument(
            "--days",
            type=_days,
            default=invitations.DAYS_TO_JOIN,
            help="within which the token must first be used (default: %(default)s)",
        )
        actions.add_parser("list", help="list every worker, and when it was last seen")
        actions.add_parser("disks", help="list the models that each machine has downloaded")
        change = actions.add_parser("set", help="change what it may serve")
        parsers = {action: actions.add_parser(action, help=text) for action, text in HELP.items()}
        for each in (invite, change, *parsers.values()):
            each.add_argument("name", metavar="NAME")
        for each in (invite, change):
            models = each.add_mutually_exclusive_group(required=each is change)
            models.add_argument(
                "--models", metavar="A,B", type=_names, action="extend", help="it may serve only these"
            )
            models.add_argument("--all-models", dest="models", action="store_const", const=[], help="or any")
        parsers["drain"].add_argument("--wait", action="store_true", help="return once it has no request")

    def handle(self, action: str, name: str = "", models: list[str] | None = None, **options: Any) -> None:
        values = {} if models is None else {"allowed_models": list(dict.fromkeys(models)) or None}
        try:
            if action == "list":
                self._list()
            elif action == "disks":
                self._list_disks()
            elif action == "invite":
                invited = invitations.invite(name, values, options["days"])
                self.stdout.write(invited.token)
                for warning in invited.warnings:
                    self.stderr.write(warning)
            elif action == "set":
                row = invitations.named(maintenance.find(name, None).name)
                invitations.edit_worker(row, values)
                self.stdout.write(f"{row.name} may serve {row.models_in_words}.")
            else:
                self._maintain(action, name, wait=options.get("wait", False))
        except ApiError as error:
            raise CommandError(error.message) from None

    def _list(self) -> None:
        heading = ("NAME", "STATE", "REQUESTS", "LOADED", "LAST SEEN", "VERSION", "MAY SERVE")
        workers = roster(self._live())
        rows = [(*_row(each), each.version, ",".join(each.allowed_models) or "all") for each in workers]
        self.write_table([heading, *rows])
        for each in workers:
            if each.mismatch:
                self.stderr.write(f"{each.name}: {each.mismatch}")

    def _list_disks(self) -> None:
        rows: list[tuple[str, ...]] = [("MACHINE", "HOLDS", "COMMIT", "SIZE", "USED BY")]
        for disk in disks.prune(dry_run=True):
            if disk.error:
                self.stderr.write(f"{disk.name}: {disk.error}")
                continue
            rows += [
                (disk.name, x.source, x.commit[:12], disks.size(x.bytes), x.use_in_words) for x in disk.models
            ]
            rows.append((disk.name, "(prefix cache)", "", disks.size(disk.prefix_cache_bytes), ""))
            rows.append((disk.name, "(free)", "", disks.size(disk.free_bytes), ""))
        self.write_table(rows)

    def _maintain(self, action: str, name: str, *, wait: bool) -> None:
        # A revocation waits neither for Redis nor for the worker.
        live = None if action == "revoke" and fleet_settings.redis_url else self._live()
        worker = maintenance.ACTIONS[action](name, live)
        self.stdout.write(maintenance.outcome(action, worker, live))
        if wait:
            self._wait_until_idle(worker.name)

    def _wait_until_idle(self, name: str) -> None:
        self.stdout.flush()
        while True:
            time.sleep(1 if fleet_settings.redis_url else 3)  # For a status from after the drain.
            worker = maintenance.find(name, self._live())
            if worker.state != "unknown" and not (worker.status and worker.status.jobs):
                self.stdout.write(f"{name} has no request.")
                return

    def _live(self) -> list[HostStatus] | None:
        """A fleet is asked directly, so no gateway need be running."""
        if not fleet_settings.redis_url:
            return [row.status for row in seen_within()]
        try:
            return visits.connected_workers()
        except connections.REDIS_ERRORS as error:
            self.stderr.write(connections.explain(error, fleet_settings))
            return None


def _row(worker: ListedWorker) -> tuple[object, ...]:
    if status := worker.status:
        loaded = ", ".join(model.name for model in status.models if model.state == "ready")
        return worker.name, worker.state, status.jobs, loaded, "now"
    state = f"{worker.state}, drained" if worker.drained_at else worker.state
    seen = worker.last_seen_at and f"{timezone.localtime(worker.last_seen_at):%Y-%m-%d %H:%M:%S %Z}"
    return worker.name, state, None, None, seen


def _names(text: str) -> list[str]:
    """An empty variable in a script must not mean every model."""
    if names := text.replace(",", " ").split():
        return names
    raise argparse.ArgumentTypeError("name at least one model, or give --all-models")


def _days(text: str) -> int:
    if (days := positive_number(text)) > invitations.MOST_DAYS_TO_JOIN:
        raise argparse.ArgumentTypeError(f"give at most {invitations.MOST_DAYS_TO_JOIN}")
    return days
