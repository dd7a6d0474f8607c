"""`GET /v1/models` and `GET /v1/models/{id}`."""

from datetime import datetime
from typing import Literal, cast

import msgspec
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.catalog.lookup import find_model
from hosting.catalog.models import ServedModel
from hosting.transport.operations import Operation
from hosting.transport.views import ApiView
from inference.kinds import Kind


class Model(msgspec.Struct):
    """The fields of OpenAI's model and of Anthropic's, so that both SDKs can read it."""

    id: str
    created: int
    display_name: str
    created_at: datetime
    kind: Kind | None  # Null until the files have been seen.
    type: Literal["model"] = "model"
    lifecycle: Literal["active"] = "active"
    object: Literal["model"] = "model"
    owned_by: str = "russet"


class ModelList(msgspec.Struct):
    data: list[Model]
    first_id: str | None
    last_id: str | None
    has_more: bool = False
    object: Literal["list"] = "list"


class ModelListView(ApiView):
    operations = {"get": Operation("listModels", "List the models that you may use", ModelList)}

    def get(self, request: Request) -> Response:
        models = [
            _described(model, name)
            for model in ServedModel.objects.prefetch_related("aliases")
            if self.caller.may_use(model.name)
            for name in (model.name, *(alias.name for alias in model.aliases.all()))
        ]
        ends = (models[0].id, models[-1].id) if models else (None, None)
        return Response(msgspec.to_builtins(ModelList(models, *ends)))


class ModelView(ApiView):
    operations = {"get": Operation("retrieveModel", "Describe a model", Model)}

    def get(self, request: Request, model: str) -> Response:
        return Response(msgspec.to_builtins(_described(find_model(model, self.caller), model)))


def _described(model: ServedModel, name: str) -> Model:
    kind = cast(Kind | None, model.kind or None)
    return Model(name, int(model.created_at.timestamp()), name, model.created_at, kind)
