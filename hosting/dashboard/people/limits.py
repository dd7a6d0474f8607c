"""The limits that users, teams and keys all have, as a form and as a line of text."""

from typing import Any

from django import forms
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget

from hosting.accounts.models import ApiKey, Limited
from hosting.catalog.models import ServedModel
from hosting.dashboard.formats import compact
from hosting.dashboard.forms import EditForm


class LimitsForm(EditForm):
    allowed_models = forms.MultipleChoiceField(
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="Tick none to allow every model.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        team = getattr(self.instance, "team", None)
        names = ServedModel.objects.values_list("name", flat=True)
        choices = {name: name for name in names if not team or team.allows_model(name)}
        # Were a removed model left out, saving the form could empty the list, and so allow everything.
        for name in self.instance.allowed_models:
            choices.setdefault(
                name, f"{name} ({'not allowed by the team' if name in names else 'not registered'})"
            )
        field: Any = self.fields["allowed_models"]
        field.choices = list(choices.items())


def describe_limits(holder: Limited) -> str:
    parts = ["flex"] if isinstance(holder, ApiKey) and holder.flex else []
    if isinstance(holder, ApiKey) and holder.admin:
        parts.append("opens the admin API")
    if holder.requests_per_minute is not None:
        parts.append(f"{holder.requests_per_minute:,} requests a minute")
    if holder.concurrent_requests is not None:
        parts.append(f"{holder.concurrent_requests:,} at once")
    if holder.token_budget is not None:
        parts.append(f"{compact(holder.token_budget)} tokens a {holder.budget_period}")
    if holder.allowed_models:
        parts.append("only " + ", ".join(holder.allowed_models))
    return " · ".join(parts)
