"""Checks that each model is served as its admin has asked."""

from collections.abc import Iterator

from hosting.catalog.models import ServedModel
from hosting.catalog.problems import problems_of
from hosting.operations.doctor.findings import Finding


def check_plans() -> Iterator[Finding]:
    for model in ServedModel.objects.all():
        for problem in problems_of(model):
            yield Finding("warn", f"model {model}", problem.detail)
