"""Checks the links between the workers of a split model, whether or not it is loaded."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations

from hosting.operations.doctor.findings import Finding
from hosting.workers.visits import probe_links
from inference.eligibility import NO_LINK, obstacles_for
from inference.fleet.connections import REDIS_ERRORS
from inference.fleet.messages import LinkReport
from inference.jobs import ModelSpec
from inference.status import HostStatus
from inference.version import PROTOCOL_VERSION

# A pipeline crosses each link once for a token, and a tensor split several times in every layer.
SLOWEST_ROUND_TRIP_SECONDS = {"pipeline": 0.003, "tensor": 0.0003}
FEWEST_BITS_PER_SECOND = {"pipeline": 0.5e9, "tensor": 5e9}
CURES = {"pipeline": "Join them by a cable.", "tensor": "Join them by Thunderbolt, or use --split pipeline."}


def check_links(model: ModelSpec, workers: Sequence[HostStatus]) -> Iterator[Finding]:
    """The model's own finding names the workers that are left out here."""
    if not model.split:
        return
    obstacles = obstacles_for(model, workers, revision=None)
    linked = {
        x.name: x for x in workers if x.protocol == PROTOCOL_VERSION and obstacles.get(x.name) != NO_LINK
    }
    ring = [pair for pair in pairwise([*model.group, model.group[0]]) if {*pair} <= linked.keys()]
    try:
        reports = probe_links(ring)
    except REDIS_ERRORS:
        reports = [LinkReport(0, "Redis went away during the test") for _ in ring]
    for (sender, receiver), report in zip(ring, reports, strict=True):
        subject = f"link of {model.name} from {sender} to {receiver}"
        yield _judge(report, subject, linked[receiver].link_address or "loopback", model.split)
    if model.split == "tensor" and linked.keys() >= {*model.group}:
        yield from _check_rdma(model, linked)


def _judge(report: LinkReport, subject: str, address: str, split: str) -> Finding:
    if report.error:
        error = report.error if report.error.isprintable() else repr(report.error)
        return Finding("FAIL", subject, f"{error}. Check the cable, the firewall and RUSSET_LINK_ADDRESS.")
    seconds, bits = report.round_trip_seconds, 8 * report.bytes_per_second
    text = f"{bits / 1e9:.3g} Gbit/s, and {1000 * seconds:.2f} ms there and back, on {address}"
    if seconds > SLOWEST_ROUND_TRIP_SECONDS[split] or bits < FEWEST_BITS_PER_SECOND[split]:
        return Finding("warn", subject, f"{text}. That is slow for a {split} split. {CURES[split]}")
    return Finding("ok", subject, text)


def _check_rdma(model: ModelSpec, workers: dict[str, HostStatus]) -> Iterator[Finding]:
    subject, pairs = f"RDMA of {model.name}", list(permutations(model.group, 2))
    lacking = [f"{a} has none for {b}" for a, b in pairs if b.casefold() not in workers[a].rdma_workers]
    if not lacking:
        yield Finding("ok", subject, "Each worker has a device for every other. Only a load tests them.")
    elif len(lacking) < len(pairs):
        text = f"It is not used, since RUSSET_RDMA_DEVICES needs every device: {'; '.join(lacking)}."
        yield Finding("warn", subject, text)
