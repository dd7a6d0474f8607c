"""Aliases: how each shares its requests between models, and how those models compare."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from hosting.catalog.aliases import all_aliases, parse_targets, remove_alias, set_targets, targets_in_words
from hosting.catalog.models import NAME_LENGTH
from hosting.dashboard.access.stale_forms import button_view
from hosting.dashboard.overview.periods import chosen_period
from hosting.dashboard.pages import page
from hosting.records.sides import sides_of


class AliasForm(forms.Form):
    name = forms.CharField(
        max_length=NAME_LENGTH, help_text="What clients ask for. End it in * to match names that begin so."
    )
    targets = forms.CharField(
        label="Models", help_text="One model, or several with their weights, such as: old=90 new=10"
    )
    forget = forms.BooleanField(required=False, widget=forms.HiddenInput)

    def save(self) -> bool:
        if not self.is_valid():
            return False
        fields = self.cleaned_data
        try:
            set_targets(fields["name"], parse_targets(fields["targets"]), forget=fields["forget"])
        except ValidationError as error:
            self.add_error(None, error)
        return not self.errors


def aliases(request: HttpRequest) -> HttpResponse:
    form = AliasForm(request.POST or None)
    if form.save():
        name = form.cleaned_data["name"]
        messages.success(request, f"{name} now goes to {targets_in_words(all_aliases()[name])}.")
        return redirect(request.get_full_path())
    if form.errors:  # The form is at the foot of the page, and the one that was sent may be any alias's.
        messages.error(request, " ".join(str(texts[0]) for texts in form.errors.values()))
    period, choice = chosen_period(request)
    listed: list[dict[str, Any]] = [
        {
            "name": name,
            "weights": " ".join(f"{model}={weight}" for model, weight in targets.items()),
            "sides": (sides := sides_of(name, targets, period.length)),
            "has_former": any(side.is_former for side in sides),
        }
        for name, targets in all_aliases().items()
    ]
    return page(request, "catalog/aliases", "Aliases", aliases=listed, form=form, **choice)


@button_view
def remove(request: HttpRequest) -> HttpResponse:
    if (name := request.POST.get("target", "")) in all_aliases():
        remove_alias(name)
        messages.success(request, f"Removed the alias {name}.")
    return redirect("admin:aliases")
