"""Registered models, with what the hosts say of each."""

from contextlib import suppress
from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path
from msgspec.structs import replace
from unfold.admin import TabularInline

from hosting.audit.models import Entry
from hosting.catalog.models import Alias, ServedModel
from hosting.catalog.placement import request_load, request_unload
from hosting.catalog.registration import default_name
from hosting.dashboard.forms import EditForm
from hosting.dashboard.overview.periods import PERIODS
from hosting.dashboard.overview.summary import tokens_of
from hosting.dashboard.pages import Admin, page
from hosting.gateway.service import gateway
from inference import checkpoints
from inference.problems import JobError
from inference.status import HostStatus, ModelStatus

MODEL_LIST = "admin:catalog_servedmodel_changelist"


class ModelCopies(NamedTuple):
    """Where a model is."""

    model: ServedModel
    copies: list[tuple[str, ModelStatus]]  # By host.
    missing_on: list[str]  # Hosts without its folder.

    @property
    def is_loaded(self) -> bool:
        return any(status.state != "failed" and not status.unloading for _, status in self.copies)

    @property
    def open_requests(self) -> int:
        return sum(status.running + status.waiting for _, status in self.copies)


def placement(model: ServedModel, hosts: list[HostStatus]) -> ModelCopies:
    copies = [
        # A host hears of an edit a moment after it is saved.
        (host.name, replace(status, outdated=status.outdated or status.source not in ("", model.source)))
        for host in hosts
        for status in host.models
        if status.name == model.name
    ]
    return ModelCopies(model, copies, [host.name for host in hosts if model.name in host.missing_models])


def placements() -> list[ModelCopies]:
    hosts = gateway.hosts()
    return [placement(model, hosts) for model in ServedModel.objects.prefetch_related("aliases")]


class ServedModelForm(EditForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "name" in self.fields:
            self.fields["name"].required = False
            self.fields["name"].help_text += " Leave empty for the hub id, or the folder's name."

    def clean_source(self) -> str:
        try:
            return checkpoints.normalise_source(self.cleaned_data["source"])
        except checkpoints.SourceError as error:
            raise forms.ValidationError(str(error)) from None

    def clean_name(self) -> str:
        if self.instance.pk and "name" not in self.data:
            return str(self.instance.name)
        source = self.cleaned_data.get("source", "")
        name: str = self.cleaned_data["name"] or default_name(source)
        if source and not name:
            raise forms.ValidationError("Give the model a name.")
        return name

    def clean(self) -> dict[str, Any]:
        """A name that was taken from the source follows it, so that correcting a typo corrects both."""
        fields, old = super().clean(), self.instance
        if old.pk and "source" in fields and fields.get("name") == old.name == default_name(old.source):
            fields["name"] = default_name(fields["source"]) or old.name
        return fields


class AliasInline(TabularInline):
    model = Alias
    extra = 0
    hide_title = True


class ServedModelAdmin(Admin):
    form = ServedModelForm
    inlines = [AliasInline]
    buttons = ("load", "unload")
    change_form_template = "dashboard/catalog/model.html"
    delete_confirmation_template = "dashboard/catalog/delete.html"
    fieldsets = [
        (None, {"fields": ["source", "name", "pinned"]}),
        (
            "Defaults",
            {
                "fields": ["temperature", "top_p", "top_k", "min_p", "max_tokens"],
                "description": "For requests that do not say. When empty, the checkpoint decides.",
            },
        ),
        (
            "Loading",
            {
                "fields": [
                    "stated_kind",
                    "pooling",
                    "tool_format",
                    "context_limit",
                    "kv_bits",
                    "adapter",
                    "draft",
                    "chat_template",
                    "trust_remote_code",
                ],
                "classes": ["collapse"],
            },
        ),
    ]

    def get_readonly_fields(self, request: HttpRequest, obj: ServedModel | None = None) -> list[str]:
        return ["name"] if obj and obj.has_answered else []

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return page(request, "catalog/models", "Models", placements=placements())

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        live_parts = [
            path("states/", view(self.states), name="catalog_servedmodel_states"),
            path("<object_id>/state/", view(self.state), name="catalog_servedmodel_state"),
        ]
        return live_parts + super().get_urls()

    def states(self, request: HttpRequest) -> HttpResponse:
        return render(request, "dashboard/catalog/states.html", {"placements": placements()})

    def state(self, request: HttpRequest, object_id: str) -> HttpResponse:
        model = self.object_or_404(request, object_id)
        return render(request, "dashboard/catalog/state.html", self.about(model))

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> Any:
        return super().render_delete_form(request, context | self.about(context["object"]))

    def about(self, original: ServedModel) -> dict[str, Any]:
        tokens = tokens_of(original.name, PERIODS["7d"])
        return {"placement": placement(original, gateway.hosts()), "tokens": tokens}

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.save()
        if form.cleaned_data["trust_remote_code"] and not obj.trust_remote_code:
            messages.warning(request, "Trust remote code is switched off, since the source has changed.")
        # So that a download starts, and a wrong source shows, at once.
        if {"source", "adapter", "draft"} & {*form.changed_data}:
            with suppress(JobError):  # A folder that is missing is the old source's, so it does not count.
                request_load(obj, [replace(host, missing_models=()) for host in gateway.hosts()])
        transaction.on_commit(gateway.refresh_placement)

    def load(self, request: HttpRequest, model: ServedModel) -> HttpResponse:
        try:
            request_load(model, gateway.hosts())
        except JobError as error:
            messages.error(request, gateway.trouble() or str(error))
        else:
            transaction.on_commit(gateway.refresh_placement)
            Entry.objects.record("load", "model", model)
            messages.success(request, f"Loading {model}.")
        return redirect(MODEL_LIST)

    def unload(self, request: HttpRequest, model: ServedModel) -> HttpResponse:
        request_unload(model)
        transaction.on_commit(gateway.refresh_placement)
        Entry.objects.record("unload", "model", model)
        afterwards = " It is pinned, so it then loads again." if model.pinned else ""
        messages.success(request, f"{model} unloads once its requests are done.{afterwards}")
        return redirect(MODEL_LIST)
