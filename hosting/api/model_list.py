"""`GET /v1/models` and `GET /v1/models/{id}`."""

from typing import Literal

import msgspec
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.base import ApiView
from hosting.catalog.lookup import find_model
from hosting.catalog.models import ServedModel


class Model(msgspec.Struct):
    id: str
    created: int
    object: Literal["model"] = "model"
    owned_by: str = "russet"


class ModelList(msgspec.Struct):
    data: list[Model]
    object: Literal["list"] = "list"


class ModelListView(ApiView):
    def get(self, request: Request) -> Response:
        models = [
            _described(model, name)
            for model in ServedModel.objects.prefetch_related("aliases")
            if self.caller.may_use(model.name)
            for name in (model.name, *(alias.name for alias in model.aliases.all()))
        ]
        return Response(msgspec.to_builtins(ModelList(models)))


class ModelView(ApiView):
    def get(self, request: Request, model: str) -> Response:
        return Response(msgspec.to_builtins(_described(find_model(model, self.caller), model)))


def _described(model: ServedModel, name: str) -> Model:
    return Model(name, int(model.created_at.timestamp()))
