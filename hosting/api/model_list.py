"""`GET /v1/models` and `GET /v1/models/{id}`."""

from datetime import datetime
from typing import Literal, cast

import msgspec
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.accounts.callers import Caller
from hosting.api.model_capabilities import (
    Architecture,
    Capabilities,
    architecture_of,
    capabilities_of,
    parameters_of,
)
from hosting.catalog.aliases import all_aliases, may_use_alias
from hosting.catalog.models import ServedModel
from hosting.gateway.lookup import find_model, may_use_model, reachable
from hosting.transport.operations import Operation
from hosting.transport.views import ApiView
from inference.kinds import Kind


class Model(msgspec.Struct):
    """The fields of OpenAI's model and of Anthropic's, and the context under each name that clients read."""

    id: str
    created: int
    display_name: str
    created_at: datetime
    kind: Kind | None  # Null until the files have been seen.
    context_length: int | None  # OpenRouter and Together.
    max_model_len: int | None  # vLLM.
    context_window: int | None  # Groq.
    max_context_length: int | None  # Mistral and LM Studio.
    max_input_tokens: int | None  # Anthropic and LiteLLM.
    max_tokens: int | None
    capabilities: Capabilities
    architecture: Architecture  # With the next, as OpenRouter tells capabilities.
    supported_parameters: list[str]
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
        models = [each for model, names in usable_models(self.caller) for each in _described(model, *names)]
        ends = (models[0].id, models[-1].id) if models else (None, None)
        return Response(msgspec.to_builtins(ModelList(models, *ends)))


class ModelView(ApiView):
    operations = {"get": Operation("retrieveModel", "Describe a model", Model)}

    def get(self, request: Request, model: str) -> Response:
        (described,) = _described(find_model(model, self.caller).model, model)
        return Response(msgspec.to_builtins(described))


def usable_models(caller: Caller) -> list[tuple[ServedModel, list[str]]]:
    """Each as it is served, with the names under which the caller may use it."""
    names: dict[str, list[str]] = {}
    catalog = list(ServedModel.objects.all())
    outside = {model.name for model in catalog if model.upstream}
    for alias, targets in all_aliases().items():
        sides = reachable(targets, outside, caller)
        if sides and not alias.endswith("*") and may_use_alias(caller, alias, targets):
            names.setdefault(next(iter(sides)), []).append(alias)  # Under the model with most weight.
    models = []
    for model in catalog:
        own = [model.name] if may_use_model(caller, model) else []
        if listed := own + names.get(model.name, []):
            models.append((model.served, listed))
    return models


def _described(model: ServedModel, *names: str) -> list[Model]:
    traits = model.traits
    context, capabilities = traits.context_length, capabilities_of(model, traits)
    return [
        Model(
            id=name,
            created=int(model.created_at.timestamp()),
            display_name=name,
            created_at=model.created_at,
            kind=cast(Kind | None, model.kind or None),
            context_length=context,
            max_model_len=context,
            context_window=context,
            max_context_length=context,
            max_input_tokens=context,
            max_tokens=context if model.generates else None,
            capabilities=capabilities,
            architecture=architecture_of(capabilities),
            supported_parameters=parameters_of(capabilities),
        )
        for name in names
    ]
