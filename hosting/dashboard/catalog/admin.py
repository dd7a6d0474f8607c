"""The pages that list and edit models, and their buttons."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path

from hosting.catalog.commits import asked_ahead
from hosting.catalog.editing import new_sources
from hosting.catalog.models import SOURCE_FIELDS, Alias, ServedModel
from hosting.catalog.models.outside import LOCAL_FIELDS
from hosting.catalog.placement import request_load
from hosting.catalog.prices import PRICE_FIELDS
from hosting.core.editing import defaults_of
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError
from hosting.dashboard.catalog.copies import placement, placements
from hosting.dashboard.catalog.forms import ServedModelForm
from hosting.dashboard.forms import Rows
from hosting.dashboard.overview.periods import PERIODS
from hosting.dashboard.overview.summary import tokens_of
from hosting.dashboard.pages import Admin, page
from hosting.gateway.service import gateway
from hosting.workers import steering
from inference.problems import JobError

MODEL_LIST = "admin:catalog_servedmodel_changelist"
# These mean nothing to a model that writes no replies.
REPLY_FIELDS = ("temperature", "top_p", "top_k", "min_p", "max_tokens", "tool_format", "kv_bits", "draft")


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
        unused: set[str] = set()
        if obj:
            names = (*(LOCAL_FIELDS if obj.upstream else ()), *(() if obj.generates else REPLY_FIELDS))
            blanks = defaults_of(ServedModel, names)
            unused = {name for name in names if getattr(obj, name) == blanks[name]}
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
        if form.cleaned_data.get("trust_remote_code") and not obj.trust_remote_code:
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
