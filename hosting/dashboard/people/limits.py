"""The limits that users and keys share, as a form and as a line of text."""

from typing import Any

from django import forms
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget

from hosting.accounts.models import ApiKey, Limited
from hosting.catalog.models import ServedModel
from hosting.dashboard.formats import compact
from hosting.dashboard.forms import EditForm

LIMIT_FIELDS = (
    "allowed_models",
    "requests_per_minute",
    "concurrent_requests",
    "token_budget",
    "budget_period",
)


class LimitsForm(EditForm):
    allowed_models = forms.MultipleChoiceField(
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="Tick none to allow every model.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        choices = {name: name for name in ServedModel.objects.values_list("name", flat=True)}
        # Were a removed model left out, saving the form could empty the list, and so allow everything.
        for name in self.instance.allowed_models:
            choices.setdefault(name, f"{name} (not registered)")
        field: Any = self.fields["allowed_models"]
        field.choices = list(choices.items())


def describe_limits(holder: Limited) -> str:
    parts = ["flex"] if isinstance(holder, ApiKey) and holder.flex else []
    if holder.requests_per_minute is not None:
        parts.append(f"{holder.requests_per_minute:,} requests a minute")
    if holder.concurrent_requests is not None:
        parts.append(f"{holder.concurrent_requests:,} at once")
    if holder.token_budget is not None:
        parts.append(f"{compact(holder.token_budget)} tokens a {holder.budget_period}")
    if holder.allowed_models:
        parts.append("only " + ", ".join(holder.allowed_models))
    return " · ".join(parts)
