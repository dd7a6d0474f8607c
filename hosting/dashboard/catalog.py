"""Registered models, with what the hosts say of each."""

from functools import partial
from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from unfold.admin import TabularInline

from hosting.catalog.models import Alias, ServedModel
from hosting.catalog.registration import default_name
from hosting.dashboard.forms import EditForm
from hosting.dashboard.pages import Admin, page
from hosting.gateway.service import gateway
from hosting.records.models import Usage
from inference import checkpoints
from inference.status import HostStatus, ModelStatus

MODEL_LIST = "admin:catalog_servedmodel_changelist"


class Placement(NamedTuple):
    """Where a model is."""

    model: ServedModel
    copies: list[tuple[str, ModelStatus]]  # By host.
    lacking: list[str]  # Hosts without its folder.

    @property
    def is_loaded(self) -> bool:
        return any(status.state != "failed" for _, status in self.copies)


def placement(model: ServedModel, hosts: list[HostStatus]) -> Placement:
    copies = [(host.name, status) for host in hosts for status in host.models if status.name == model.name]
    return Placement(model, copies, [host.name for host in hosts if model.name in host.lacking])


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
                    "tool_format",
                    "context_limit",
                    "kv_bits",
                    "adapter",
                    "chat_template",
                    "trust_remote_code",
                ],
                "classes": ["collapse"],
            },
        ),
    ]

    def get_readonly_fields(self, request: HttpRequest, obj: ServedModel | None = None) -> list[str]:
        # Once it has answered, clients and records rely on its name. An alias gives another.
        has_answered = obj and Usage.objects.filter(model=obj.name, prompt_tokens__gt=0).exists()
        return ["name"] if has_answered else []

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        hosts = gateway.hosts()
        placements = [placement(model, hosts) for model in ServedModel.objects.prefetch_related("aliases")]
        return page(request, "catalog/models", "Models", placements=placements)

    def about(self, original: ServedModel) -> dict[str, Any]:
        return {"placement": placement(original, gateway.hosts())}

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.save()
        if form.cleaned_data["trust_remote_code"] and not obj.trust_remote_code:
            messages.warning(request, "Trust remote code is switched off, since the source has changed.")
        # So that a download starts, and a wrong source shows, at once.
        if {"source", "adapter"} & {*form.changed_data}:
            transaction.on_commit(partial(gateway.load, obj.spec))

    def load(self, request: HttpRequest, model: ServedModel) -> HttpResponse:
        if any(host.takes_work for host in gateway.hosts()):
            gateway.load(model.spec)
            messages.success(request, f"Loading {model}.")
        else:
            messages.error(request, f"No host can load {model}. Start one with `russet worker`.")
        return redirect(MODEL_LIST)

    def unload(self, request: HttpRequest, model: ServedModel) -> HttpResponse:
        gateway.unload(model.name)
        messages.success(request, f"{model} unloads once its requests are done.")
        return redirect(MODEL_LIST)
