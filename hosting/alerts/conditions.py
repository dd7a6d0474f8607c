"""What is wrong now, as one gateway sees it. Nothing here writes."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from django.conf import settings
from django.db.models import Count, Q
from django.template.defaultfilters import filesizeformat
from django.utils import timezone

from hosting.alerts.models import Alert
from hosting.catalog.models import ServedModel
from hosting.catalog.problems import problems_of
from hosting.core.environment import gateway_settings
from hosting.records.models import BATCH_TRANSPORT, Request
from hosting.workers.roster import roster, seen_within
from inference.disks import Disk, fullest_disk
from inference.status import CRASH_MEMORY_SECONDS, HostStatus

Kind = Alert.Kind

FEWEST_CRASHES = 3
FEWEST_FAILURES = 5  # Or one failure in a quiet hour would be a rate of 100%.
DISK_MARGIN_PERCENT = 2
CLIENTS_FAULTS = ("invalid_request", "context_length_exceeded", "invalid_api_key", "insufficient_quota")


class Condition(NamedTuple):
    kind: Kind
    subject: str
    title: str
    detail: str
    # If not, it only keeps an alert open. That stops one from flapping at its threshold.
    raises: bool = True


def workers_down(live: Sequence[HostStatus] | None, *, can_judge: bool) -> Iterator[Condition]:
    """A drained worker is expected to go away."""
    grace = timedelta(seconds=gateway_settings.alert_seconds)
    lately = set(seen_within(grace).values_list("name", flat=True))
    for worker in roster(live):
        if worker.is_missed and not worker.drained_at:
            name = worker.name
            detail = (  # The dashboard's `in_viewers_zone` finds the time by these words.
                f"It was last seen at {timezone.localtime(worker.last_seen_at):%Y-%m-%d %H:%M:%S %Z}. "
                f"If it is gone for good, run `russet workers forget {name}`."
            )
            raises = can_judge and name not in lately
            yield Condition(Kind.WORKER_DOWN, name, f"The worker {name} is down", detail, raises)


def failed_loads(hosts: Sequence[HostStatus]) -> Iterator[Condition]:
    """Trying again is no recovery."""
    for host in hosts:
        for model in host.models:
            if model.state != "ready" and not model.on_trial:  # A failed change has an alert of its own.
                title = f"The model {model.name} will not load on {host.name}"
                subject = f"{host.name} {model.name}"
                yield Condition(Kind.LOAD_FAILED, subject, title, model.error, model.state == "failed")


def model_problems(*, can_judge: bool) -> Iterator[Condition]:
    """Copies are always too few while a fleet starts."""
    for model in ServedModel.objects.all():
        for kind, title, detail in problems_of(model):
            raises = can_judge or kind != "too_few_copies"
            yield Condition(Kind(kind), model.name, title, detail, raises)


def crashes(hosts: Sequence[HostStatus]) -> Iterator[Condition]:
    for host in hosts:
        for model, count in host.crashes.items():
            detail = (
                f"Its runner on {host.name} has died {count} times in {CRASH_MEMORY_SECONDS // 60} minutes. "
                "The log there says why."
            )
            yield _crashing(model, detail, raises=count >= FEWEST_CRASHES)


def failure_rates() -> Iterator[Condition]:
    window = timedelta(seconds=gateway_settings.alert_window_seconds)
    ended = Request.objects.filter(created_at__gt=timezone.now() - window).exclude(status="running")
    ended = ended.exclude(transport=BATCH_TRANSPORT)  # A line that is tried again leaves failed records.
    rows = ended.values_list("model").annotate(
        total=Count("*"),
        errors=Count("model", filter=~Q(error_code__in=("", *CLIENTS_FAULTS))),
        unparsed=Count("model", filter=Q(parser_failure_count__gt=0)),
        crashed=Count("model", filter=Q(error_code="runner_crashed")),
    )
    limit = gateway_settings.alert_failure_percent
    for model, total, errors, unparsed, crashed in rows:
        for kind, what, count in (
            (Kind.ERRORS, "Errors", errors),
            (Kind.PARSER_FAILURES, "Parser failures", unparsed),
        ):
            if (percent := 100 * count / total) >= limit / 2:
                detail = f"They hit {count} of its {total} requests in {window.total_seconds() / 60:.3g} min."
                raises = count >= FEWEST_FAILURES and percent >= limit
                yield Condition(kind, model, f"{what} have risen on the model {model}", detail, raises)
        if crashed:  # Its crashes may be spread over hosts, none of which has enough.
            yield _crashing(
                model, "A request has failed because its runner died again and again.", raises=True
            )


def full_disks(machine: str, hosts: Sequence[HostStatus]) -> Iterator[Condition]:
    disks = [(host.name, Disk(host.disk_bytes, host.disk_free_bytes)) for host in hosts]
    database = settings.DATABASES["default"]
    folders = [settings.HOME, *([database["NAME"]] if "sqlite" in database["ENGINE"] else [])]
    limit = gateway_settings.alert_disk_percent
    for name, disk in [*disks, (machine, fullest_disk(folders))]:
        if disk.size and disk.percent_full >= limit - DISK_MARGIN_PERCENT:
            detail = f"It is {disk.percent_full:.0f}% full, with {filesizeformat(disk.free)} free."
            title = f"A disk of {name} is nearly full"
            yield Condition(Kind.DISK_FULL, name, title, detail, disk.percent_full >= limit)


def _crashing(model: str, detail: str, *, raises: bool) -> Condition:
    return Condition(Kind.CRASHING, model, f"The model {model} keeps crashing", detail, raises)
