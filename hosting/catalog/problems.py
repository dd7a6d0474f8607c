"""What a model's plan says is wrong, in the same words for alerts, commands, the API and the dashboard."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from hosting.catalog.models import ServedModel


class ModelProblem(NamedTuple):
    kind: Literal["change_failed", "too_few_copies", "files_differ"]
    title: str
    detail: str


def problems_of(model: ServedModel) -> Iterator[ModelProblem]:
    plan = model.plan
    if plan.change and plan.change.error:
        cure = f"Correct the model, or run `russet models revert {model}`."
        yield ModelProblem(
            "change_failed", f"The model {model} was not changed", f"{model.change_note} {cure}"
        )
    if plan.shortfall and model.replicas:
        yield ModelProblem("too_few_copies", f"The model {model} has too few replicas", plan.shortfall)
    elif plan.shortfall and model.served.split:
        yield ModelProblem("too_few_copies", f"The group of the model {model} is incomplete", plan.shortfall)
    if differing := plan.differing:
        alike = sorted(plan.revisions.keys() - differing)
        detail = (
            f"The files on {', '.join(differing)} differ from those on {', '.join(alike)}, which alone get "
            f"its requests. Make the folders alike, or run `russet models update {model}` to serve the "
            "files that differ."
        )
        yield ModelProblem("files_differ", f"The files of the model {model} differ between workers", detail)
