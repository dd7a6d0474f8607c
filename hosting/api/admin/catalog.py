"""`/v1/admin/models`."""

from typing import Any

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
from hosting.core.editing import values_of
from hosting.transport.operations import Operation

_FACTS = ("name", "kind", "created_at")  # The kind is the one that it is served as, stated or not.
AdminModel = row_shape("AdminModel", ServedModel, (*_FACTS, *MODEL_FIELDS), aliases=list[str])
ModelFields = body_shape("ModelFields", ServedModel, ("name", *MODEL_FIELDS), aliases=list[str])


class ModelsView(AdminView):
    operations = {
        "get": Operation("listRegisteredModels", "List models", Page[AdminModel], query=PageQuery),  # type: ignore[valid-type]
        "post": Operation("registerModel", "Register a model", AdminModel, ModelFields),
    }

    def get(self, request: Request) -> Response:
        return self.page(ServedModel.objects.prefetch_related("aliases"), self.query(PageQuery), _described)

    def post(self, request: Request) -> Response:
        edit_model(model := ServedModel(), self.body())
        return reply(_described(model))


class RegisteredModelView(AdminView):
    operations = {
        "get": Operation("retrieveRegisteredModel", "Describe a model's settings", AdminModel),
        "patch": Operation("updateModel", "Change a model", AdminModel, ModelFields),
        "delete": Operation("removeModel", "Unregister a model; its files and records stay", Deleted),
    }

    def get(self, request: Request, name: str) -> Response:
        return reply(_described(_find(name)))

    def patch(self, request: Request, name: str) -> Response:
        edit_model(model := _find(name), self.body())
        return reply(_described(model))

    def delete(self, request: Request, name: str) -> Response:
        return delete(_find(name))


def _find(name: str) -> ServedModel:
    return found(None if "\0" in name else ServedModel.objects.filter(name=name).first(), "model", name)


def _described(model: ServedModel) -> Any:
    return AdminModel(model.pk, **model_values(model) | values_of(model, _FACTS))
