"""Invitations and disks. The Overview has the workers' load, and the buttons for their maintenance."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from unfold.widgets import (
    UnfoldAdminCheckboxSelectMultipleWidget,
    UnfoldAdminIntegerFieldWidget,
    UnfoldAdminTextInputWidget,
)

from hosting.catalog.models import ServedModel
from hosting.core.environment import fleet_settings
from hosting.core.errors import ApiError
from hosting.dashboard.access.stale_forms import button_view
from hosting.dashboard.pages import page, showing_refusal
from hosting.dashboard.people.limits import EVERY_MODEL
from hosting.gateway.service import gateway
from hosting.workers import disks, invitations
from hosting.workers.models import Worker
from hosting.workers.roster import roster


class ModelsForm(forms.Form):
    allowed_models = forms.MultipleChoiceField(
        label="May serve",
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="Whoever owns the Mac can read the prompts that are sent to these models there.",
        error_messages={"required": "Tick the models that it may serve."},
    )

    def __init__(self, data: Any, worker: Worker) -> None:
        ticked = worker.allowed_models or ([EVERY_MODEL] if worker.pk else [])
        super().__init__(data, initial={"allowed_models": ticked})
        names = dict.fromkeys(
            [*ServedModel.local().values_list("name", flat=True), *(worker.allowed_models or ())]
        )
        field: Any = self.fields["allowed_models"]
        field.choices = [*((name, name) for name in names), (EVERY_MODEL, "Every model")]

    @property
    def values(self) -> dict[str, Any]:
        ticked = self.cleaned_data["allowed_models"]
        return {"allowed_models": None if EVERY_MODEL in ticked else ticked}


class InvitationForm(ModelsForm):
    name = forms.CharField(widget=UnfoldAdminTextInputWidget, help_text="As records and alerts will show it.")
    days = forms.IntegerField(
        label="Days to join",
        initial=invitations.DAYS_TO_JOIN,
        min_value=1,
        max_value=invitations.MOST_DAYS_TO_JOIN,
        widget=UnfoldAdminIntegerFieldWidget,
    )
    field_order = ["name", "allowed_models", "days"]

    def clean_name(self) -> str:
        """So that reloading the page with a token does not replace that token."""
        worker = invitations.named(self.cleaned_data["name"])
        if worker.salt and not worker.revoked_at:
            raise ValidationError(f"{worker.name} is invited already. To replace its token, press New token.")
        return worker.name


def workers(request: HttpRequest) -> HttpResponse:
    """With `?worker=NAME`, the form changes that one's models instead of inviting another."""
    worker = invitations.named(request.GET.get("worker", ""))
    data = request.POST if request.method == "POST" else None
    form = (ModelsForm if worker.pk else InvitationForm)(data, worker)
    try:
        if form.is_valid() and worker.pk:
            invitations.edit_worker(worker, form.values)
            messages.success(request, f"{worker.name} may serve {worker.models_in_words}.")
            return redirect("admin:workers")
        if form.is_valid():
            name, days = form.cleaned_data["name"], form.cleaned_data["days"]
            return _show_token(request, invitations.invite(name, form.values, days))
    except ValidationError as error:
        form.add_error(None, error)
    except ApiError as error:
        form.add_error(None, error.message)
    context = {"workers": roster(gateway.live_hosts()), "is_fleet": bool(fleet_settings.redis_url)}
    return page(
        request, "workers/workers", "Workers", form=form, edited=worker if worker.pk else None, **context
    )


@button_view
def renew_token(request: HttpRequest) -> HttpResponse:
    worker = invitations.named(request.POST.get("target", ""))
    with showing_refusal(request):
        if worker.pk:
            return _show_token(request, invitations.invite(worker.name, {}))
        messages.error(request, "That worker has been forgotten. Invite it anew.")
    return redirect("admin:workers")


def show_disks(request: HttpRequest) -> HttpResponse:
    try:
        machines, trouble = disks.prune(dry_run=True), ""
    except ApiError as error:
        machines, trouble = [], error.message
    prunable = sum(each.pruned_bytes for each in machines)
    return page(request, "workers/disks", "Disks", disks=machines, prunable=prunable, trouble=trouble)


@button_view
def prune(request: HttpRequest) -> HttpResponse:
    with showing_refusal(request):
        freed = sum(each.pruned_bytes for each in disks.prune(dry_run=False))
        messages.success(request, f"Freed {filesizeformat(freed)}.")
    return redirect("admin:disks")


def _show_token(request: HttpRequest, invited: invitations.Invited) -> HttpResponse:
    """In answer to the POST itself: a redirect would have to store the token somewhere."""
    command = f"russet worker --join {invited.token} --install"
    return page(
        request, "workers/token", "New token", invited=invited, secret=command, back=reverse("admin:workers")
    )
