"""Registered models, with what the hosts say of each."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path
from msgspec.structs import replace
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminTextInputWidget

from hosting.catalog.commits import asked_ahead
from hosting.catalog.editing import new_sources
from hosting.catalog.models import SOURCE_FIELDS, Alias, ServedModel
from hosting.catalog.models.outside import FALLBACK_CAUSES
from hosting.catalog.placement import request_load
from hosting.catalog.prices import PRICE_FIELDS
from hosting.catalog.problems import ModelProblem, problems_of
from hosting.catalog.registration import default_name
from hosting.core.editing import field_of
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError
from hosting.dashboard.forms import EditForm, Rows
from hosting.dashboard.overview.periods import PERIODS
from hosting.dashboard.overview.summary import tokens_of
from hosting.dashboard.pages import Admin, page
from hosting.gateway.service import gateway
from hosting.workers import steering
from hosting.workers.models import Worker
from inference import checkpoints
from inference.eligibility import NOT_CONNECTED, obstacles_for
from inference.problems import JobError
from inference.status import HostStatus, ModelStatus
from inference.upstream.service import Service, ServiceError

MODEL_LIST = "admin:catalog_servedmodel_changelist"
# These mean nothing to a model that writes no replies.
REPLY_FIELDS = ("temperature", "top_p", "top_k", "min_p", "max_tokens", "tool_format", "kv_bits", "draft")


class GroupMember(NamedTuple):
    name: str
    host: HostStatus | None
    copy: ModelStatus | None
    obstacle: str


class ModelCopies(NamedTuple):
    """Where a model is."""

    model: ServedModel
    copies: list[tuple[str, ModelStatus]]  # By host.
    missing_on: list[str]  # Hosts without its folder.
    members: list[GroupMember]  # If it is split.
    other_copies: list[tuple[str, ModelStatus]]  # Those that are no share of that group.

    @property
    def is_loaded(self) -> bool:
        return any(status.state != "failed" and not status.unloading for _, status in self.copies)

    @property
    def problems(self) -> list[ModelProblem]:
        return list(problems_of(self.model))

    @property
    def key_problem(self) -> str:
        """Of an outside model. Only a gateway can tell, since the key is in its environment."""
        try:
            Service(self.model.upstream, self.model.key_env).read_key([settings.SECRET_KEY])
        except ServiceError as error:
            return str(error)
        return ""

    @property
    def open_requests(self) -> int:
        return sum(status.running + status.waiting for _, status in self.copies)


def placement(model: ServedModel, hosts: list[HostStatus]) -> ModelCopies:
    versions = ("", model.spec.version, model.served.spec.version)
    copies = [
        # A host hears of an edit a moment after it is saved.
        (host.name, replace(status, outdated=status.outdated or status.version not in versions))
        for host in hosts
        for status in host.models
        if status.name == model.name
    ]
    missing_on = [host.name for host in hosts if model.name in host.missing_models]
    members = _members(model, hosts)
    others = [each for each in copies if each[1].version != model.served.spec.version]
    return ModelCopies(model, copies, missing_on, members, others if members else copies)


def _members(model: ServedModel, hosts: list[HostStatus]) -> list[GroupMember]:
    spec = model.served.spec
    connected = {host.name: host for host in hosts if host.name in spec.group}
    obstacles = obstacles_for(spec, [*connected.values()], revision=model.served_revision)
    return [
        GroupMember(name, host, host.copy_of(spec), obstacles[name].reason if name in obstacles else "")
        if (host := connected.get(name))
        else GroupMember(name, None, None, NOT_CONNECTED.reason)
        for name in spec.group
    ]


def placements() -> list[ModelCopies]:
    hosts = gateway.hosts()
    return [placement(model, hosts) for model in ServedModel.objects.prefetch_related("aliases")]


class NamesField(forms.CharField):
    """A list whose order matters, which boxes to tick could not give."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return (super().to_python(self.prepare_value(value)) or "").replace(",", " ").split()


class ServedModelForm(EditForm):
    fallbacks = NamesField(
        required=False,
        widget=UnfoldAdminTextInputWidget,
        help_text=field_of(ServedModel, "fallbacks").help_text,
    )
    fallback_on = forms.MultipleChoiceField(
        required=False,
        choices=[(cause, cause) for cause in FALLBACK_CAUSES],
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text=field_of(ServedModel, "fallback_on").help_text,
    )
    workers = forms.MultipleChoiceField(
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="In a fleet, tick some workers to keep it off the others.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        known = Worker.objects.filter(is_embedded=False, revoked_at=None).values_list("name", flat=True)
        workers: Any = self.fields["workers"]
        workers.choices = [(name, name) for name in dict.fromkeys([*known, *self.instance.workers])]
        if "name" in self.fields:
            self.fields["name"].required = False
            self.fields["name"].help_text += " Leave empty for the hub id, or the folder's name."

    def clean_source(self) -> str:
        if self.data.get("upstream", "").strip():
            return str(self.cleaned_data["source"])
        try:
            return checkpoints.normalise_source(self.cleaned_data["source"])
        except checkpoints.SourceError as error:
            raise forms.ValidationError(str(error)) from None

    def clean_workers(self) -> list[str]:
        """The boxes have no order, and that of a split model's workers is the order of its layers."""
        ticked = self.cleaned_data["workers"]
        return [name for name in dict.fromkeys([*self.instance.workers, *ticked]) if name in ticked]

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


class AliasInline(Rows):
    model = Alias
    fields = ["name"]


class ServedModelAdmin(Admin):
    form = ServedModelForm
    inlines = [AliasInline]
    buttons = ("load", "unload", "update", "revert")
    change_form_template = "dashboard/catalog/model.html"
    delete_confirmation_template = "dashboard/catalog/delete.html"
    fieldsets = [
        (None, {"fields": ["source", "name", "pinned", "replicas", "workers", "split"]}),
        ("Outside model", {"fields": ["upstream", "key_env"]}),
        ("Fallback", {"fields": ["fallbacks", "fallback_on", "fallback_wait"]}),
        (
            "Defaults",
            {
                "fields": ["temperature", "top_p", "top_k", "min_p", "max_tokens"],
                "description": "For requests that do not say. When empty, the checkpoint decides.",
            },
        ),
        (
            "Prices",
            {
                "fields": PRICE_FIELDS,
                "description": f"In {gateway_settings.currency}. A change applies to requests from then on.",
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

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        """A field that does not apply stays while it has a value, so that it can be emptied."""
        unused = {
            name for name in REPLY_FIELDS if obj and not obj.generates and getattr(obj, name) in (None, "")
        }
        fieldsets: Any = super().get_fieldsets(request, obj)
        return [
            (title, options | {"fields": fields})
            for title, options in fieldsets
            if (fields := [name for name in options["fields"] if name not in unused])
        ]

    def get_readonly_fields(self, request: HttpRequest, obj: ServedModel | None = None) -> list[str]:
        return ["name"] if obj and obj.has_answered else []

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return page(request, "catalog/models", "Models", placements=placements())

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        model = self.get_object(request, object_id) if object_id and request.POST else None
        with asked_ahead(new_sources(model, request.POST.dict())):
            return super().changeform_view(request, object_id, *args, **kwargs)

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
        if obj.plan.change:
            messages.info(request, obj.change_note)
        elif {*SOURCE_FIELDS} & {*form.changed_data} and not obj.upstream:
            with suppress(JobError):
                request_load(obj, gateway.hosts())
        transaction.on_commit(gateway.refresh_placement)

    def load(self, request: HttpRequest, model: ServedModel) -> HttpResponse:
        return _steer(request, lambda: steering.load(model, gateway.hosts()), gateway.trouble())

    def unload(self, request: HttpRequest, model: ServedModel) -> HttpResponse:
        return _steer(request, lambda: steering.unload(model))

    def update(self, request: HttpRequest, model: ServedModel) -> HttpResponse:
        return _steer(request, lambda: steering.update(model))

    def revert(self, request: HttpRequest, model: ServedModel) -> HttpResponse:
        return _steer(request, lambda: steering.revert(model))


def _steer(
    request: HttpRequest, action: Callable[[], str], likelier_cause: str | None = None
) -> HttpResponse:
    try:
        messages.success(request, action())
    except ApiError as error:
        messages.error(request, likelier_cause or error.message)
    transaction.on_commit(gateway.refresh_placement)
    return redirect(MODEL_LIST)
