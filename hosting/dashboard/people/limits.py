"""The limits that users, teams and keys all have, as a form, as columns of a list and as a line of text."""

from typing import Any

from django import forms
from django.contrib.admin import display
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import strip_tags
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget

from hosting.accounts.models import ApiKey, Limited
from hosting.catalog.models import ServedModel
from hosting.core import money
from hosting.dashboard.formats import compact
from hosting.dashboard.forms import EditForm
from hosting.dashboard.pages import Admin
from hosting.dashboard.people.search import search

EVERY_MODEL = "*"  # No model can have this name.


class LimitsForm(EditForm):
    allowed_models = forms.MultipleChoiceField(
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="Every model is allowed. Tick some to allow only those.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        team = getattr(self.instance, "team", None)
        names = ServedModel.objects.values_list("name", flat=True)
        choices = {name: name for name in names if not team or team.allows_model(name)}
        field: Any = self.fields["allowed_models"]
        if self.instance.allowed_models is not None:
            for name in self.instance.allowed_models:
                reason = "not allowed by the team" if name in names else "not registered"
                choices.setdefault(name, f"{name} ({reason})")
            choices[EVERY_MODEL] = "Every model"
            self["allowed_models"].help_text = "Only the ticked models are allowed."
        field.choices = list(choices.items())

    def clean_allowed_models(self) -> list[str] | None:
        """Unticking the last model allows none. Only the box for every model lifts the limit."""
        ticked: list[str] = self.cleaned_data["allowed_models"]
        if EVERY_MODEL in ticked or (not ticked and self.instance.allowed_models is None):
            return None
        return ticked


class LimitedAdmin(Admin):
    """Its queryset must be annotated with `recent_tokens`."""

    search_fields = ["pk"]  # This shows the box. search.py says what is searched.
    search_help_text = "Name, state, key or request id"

    def state(self, holder: Any, /) -> str:
        """As a badge."""
        raise NotImplementedError

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        return search(queryset, search_term, lambda row: strip_tags(self.state(row))), False

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        # Writing only what has changed never undoes a revocation or a deactivation made meanwhile.
        obj.save(update_fields=form.changed_data if change else None)

    @display(description="Tokens, 30 days", ordering="recent_tokens")
    def tokens(self, holder: Any) -> str:
        return compact(holder.recent_tokens)

    def limits(self, holder: Limited) -> str:
        return describe_limits(holder)


def describe_limits(holder: Limited) -> str:
    parts = ["flex"] if isinstance(holder, ApiKey) and holder.flex else []
    if isinstance(holder, ApiKey) and holder.admin:
        parts.append("opens the admin API")
    if getattr(holder, "local_only", False):
        parts.append("local only")
    if holder.requests_per_minute is not None:
        parts.append(f"{holder.requests_per_minute:,} requests a minute")
    if holder.concurrent_requests is not None:
        parts.append(f"{holder.concurrent_requests:,} at once")
    if holder.token_budget is not None:
        parts.append(f"{compact(holder.token_budget)} tokens a {holder.budget_period}")
    if holder.cost_budget is not None:
        parts.append(f"{money.in_words(holder.cost_budget)} a {holder.budget_period}")
    if holder.allowed_models is not None:
        parts.append(holder.allowed_models_in_words)
    return " · ".join(parts)
