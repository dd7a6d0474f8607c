"""`/v1/admin/models`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.admin.base import (
    AdminView,
    Deleted,
    Page,
    PageQuery,
    body_shape,
    delete,
    found,
    reply,
    row_shape,
)
from hosting.catalog.editing import MODEL_FIELDS, edit_model, model_values
from hosting.catalog.models import ServedModel
from hosting.catalog.problems import problems_of
from hosting.core.editing import check_names, typed, values_of
from hosting.gateway.service import gateway
from hosting.transport.operations import Operation
from hosting.workers import steering
from inference.status import HostStatus, ModelState

_FACTS = ("name", "kind", "created_at")  # The kind is the one that it is served as, stated or not.


class ModelChange(Struct):
    """An edit that is not served yet."""

    state: Literal["loading", "failed"]
    error: str | None
    served_source: str
    served_workers: list[str]


class ModelCopy(Struct):
    worker: str
    state: ModelState
    is_served: Annotated[bool, Meta(description="Whether it is the version that gets requests.")]
    revision: str | None
    error: str | None
    share: Annotated[str | None, Meta(description="Of a split model: the part that this worker holds.")]
    weights_bytes: Annotated[int, Meta(description="Without its base, if `shared_with` names a model.")]
    shared_with: Annotated[str | None, Meta(description="The model whose copy counts the base of both.")]


class UpdateFields(Struct, forbid_unknown_fields=True):
    trust_remote_code: bool = False


AdminModel = row_shape(
    "AdminModel",
    ServedModel,
    (*_FACTS, *MODEL_FIELDS),
    aliases=list[str],
    commit=Annotated[str | None, Meta(description="Of the hub source that is served.")],
    change=ModelChange | None,
    copies=list[ModelCopy],
    problems=list[str],
)
ModelFields = body_shape("ModelFields", ServedModel, ("name", *MODEL_FIELDS), aliases=list[str])


class ModelsView(AdminView):
    operations = {
        "get": Operation("listRegisteredModels", "List models", Page[AdminModel], query=PageQuery),  # type: ignore[valid-type]
        "post": Operation("registerModel", "Register a model", AdminModel, ModelFields),
    }

    def get(self, request: Request) -> Response:
        hosts = gateway.hosts()
        return self.page(ServedModel.objects.all(), self.query(PageQuery), lambda x: _described(x, hosts))

    def post(self, request: Request) -> Response:
        edit_model(model := ServedModel(), self.body())
        return _changed(model)


class RegisteredModelView(AdminView):
    operations = {
        "get": Operation("retrieveRegisteredModel", "Describe a model's settings", AdminModel),
        "patch": Operation("updateModel", "Change a model", AdminModel, ModelFields),
        "delete": Operation("removeModel", "Unregister a model; its files and records stay", Deleted),
    }

    def get(self, request: Request, name: str) -> Response:
        return reply(_described(_find(name), gateway.hosts()))

    def patch(self, request: Request, name: str) -> Response:
        edit_model(model := _find(name), self.body())
        return _changed(model)

    def delete(self, request: Request, name: str) -> Response:
        return delete(_find(name))


class LoadView(AdminView):
    operations = {"post": Operation("loadModel", "Load a model, and try again what has failed", AdminModel)}

    def post(self, request: Request, name: str) -> Response:
        steering.load(model := _find(name), gateway.hosts())
        return _changed(model)


class UnloadView(AdminView):
    operations = {"post": Operation("unloadModel", "Unload a model once its requests are done", AdminModel)}

    def post(self, request: Request, name: str) -> Response:
        steering.unload(model := _find(name))
        return _changed(model)


class UpdateView(AdminView):
    operations = {
        "post": Operation("upgradeModel", "Move a model to its newest files", AdminModel, UpdateFields)
    }

    def post(self, request: Request, name: str) -> Response:
        check_names(body := self.body() if self.scope["body"] else {}, ["trust_remote_code"])
        trusted = typed("trust_remote_code", body.get("trust_remote_code", False), bool)
        steering.update(model := _find(name), trust_remote_code=trusted)
        return _changed(model)


class RevertView(AdminView):
    operations = {"post": Operation("revertModel", "Give up a change that is not served yet", AdminModel)}

    def post(self, request: Request, name: str) -> Response:
        steering.revert(model := _find(name))
        return _changed(model)


def _find(name: str) -> ServedModel:
    return found(None if "\0" in name else ServedModel.objects.filter(name=name).first(), "model", name)


def _changed(model: ServedModel) -> Response:
    gateway.refresh_placement()
    return reply(_described(model, gateway.hosts()))


def _described(model: ServedModel, hosts: list[HostStatus]) -> Any:
    served, change = model.served, model.plan.change
    return AdminModel(
        model.pk,
        **model_values(model) | values_of(model, _FACTS),
        commit=served.commit or None,
        change=change
        and ModelChange(
            "failed" if change.error else "loading", change.error or None, served.spec.source, served.workers
        ),
        copies=[
            ModelCopy(
                host.name,
                x.state,
                x.version == served.spec.version,
                x.revision or None,
                x.error or None,
                x.share or None,
                x.weights_bytes,
                x.shared_with or None,
            )
            for host in sorted(hosts, key=lambda host: host.name)
            for x in host.models
            if x.name == model.name
        ],
        problems=[problem.detail for problem in problems_of(model)],
    )
