import asyncio
import time
from typing import Any

from django.core.management import CommandError, CommandParser
from django.utils import timezone

from hosting.core.commands import RussetCommand, add_actions
from hosting.core.environment import fleet_settings
from hosting.core.errors import ApiError
from hosting.workers import maintenance
from hosting.workers.roster import ListedWorker, roster, seen_within
from inference.fleet import connections, registry
from inference.status import HostStatus

HELP = {
    "drain": "send it no new requests; those that it has finish or move",
    "resume": "send it requests again",
    "forget": "stop listing one that is gone for good",
}


class Command(RussetCommand):
    help = "List the workers, and take one out of service or put it back."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = add_actions(parser)
        actions.add_parser("list", help="list every worker that has joined, and when it was last seen")
        parsers = {action: actions.add_parser(action, help=text) for action, text in HELP.items()}
        for each in parsers.values():
            each.add_argument("name", metavar="NAME")
        parsers["drain"].add_argument("--wait", action="store_true", help="return once it has no request")

    def handle(self, action: str, name: str = "", wait: bool = False, **options: Any) -> None:
        live = self._live()
        if action == "list":
            heading = ("NAME", "STATE", "REQUESTS", "LOADED", "LAST SEEN", "VERSION")
            workers = roster(live)
            self.write_table([heading, *((*_row(each), each.version) for each in workers)])
            for each in workers:
                if each.mismatch:
                    self.stderr.write(f"{each.name}: {each.mismatch}")
            return
        try:
            worker = maintenance.ACTIONS[action](name, live)
            self.stdout.write(maintenance.outcome(action, worker, live))
            if wait:
                self._wait_until_idle(worker.name)
        except ApiError as error:
            raise CommandError(error.message) from None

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
            return asyncio.run(registry.connected_workers(fleet_settings))
        except connections.REDIS_ERRORS as error:
            self.stderr.write(connections.explain(error, fleet_settings))
            return None


def _row(worker: ListedWorker) -> tuple[object, ...]:
    if status := worker.status:
        loaded = ", ".join(model.name for model in status.models if model.state == "ready")
        return worker.name, worker.state, status.jobs, loaded, "now"
    state = f"{worker.state}, drained" if worker.drained_at else worker.state
    return worker.name, state, None, None, f"{timezone.localtime(worker.last_seen_at):%Y-%m-%d %H:%M:%S %Z}"
