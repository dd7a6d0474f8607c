"""The memory policy sees runners, and not models. This adds up the models that share one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from inference.host.model import HostedModel
from inference.host.runner import Runner
from inference.host.usage import RunnerUsage


class Resident(NamedTuple):
    runner: Runner
    models: list[HostedModel]
    usage: RunnerUsage  # It is pinned or busy if any of its models is.
    pinned: set[str]  # The names of those that pin it.


def residents_of(
    models: Iterable[HostedModel], other_versions: Callable[[HostedModel], Sequence[HostedModel]]
) -> list[Resident]:
    seated: defaultdict[Runner, dict[HostedModel, RunnerUsage]] = defaultdict(dict)
    for model in models:
        if model.runner and (usage := model.usage(other_versions(model))):
            seated[model.runner][model] = usage
    return [_resident(runner, usages) for runner, usages in seated.items()]


def _resident(runner: Runner, usages: dict[HostedModel, RunnerUsage]) -> Resident:
    first, pinned = next(iter(usages)), {model.name for model, usage in usages.items() if usage.pinned}
    usage = replace(
        usages[first],
        name=first.spec.version,
        pinned=bool(pinned),
        busy=any(usage.busy for usage in usages.values()),
        flex={usage.flex for model, usage in usages.items() if model.owners} == {True},
    )
    return Resident(runner, list(usages), usage, pinned)
