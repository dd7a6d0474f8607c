"""Feeds drf-spectacular the views' msgspec shapes, where it would look for DRF serializers."""

import json
from typing import Any, cast

import msgspec
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ResolvedComponent
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from hosting.gateway.dialect import Json
from hosting.transport.anthropic_errors import AnthropicErrorBody
from hosting.transport.connection import JSON_LINES
from hosting.transport.error_shapes import OllamaErrorBody, OpenAIErrorBody
from hosting.transport.operations import Operation
from hosting.transport.views import ApiView

_REFERENCE = "#/components/schemas/{name}"
_SECURITY = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "An API key, or a browser token."},
    "x-api-key": {"type": "apiKey", "in": "header", "name": "x-api-key", "description": "The same."},
}
_ERROR_SHAPES = {"/v1/messages": AnthropicErrorBody, "/api/": OllamaErrorBody}
_ERRORS = {
    "400": "The request is not valid, or does not fit the model's context.",
    "401": "The key or token is missing, wrong, expired or revoked.",
    "404": "What the request names does not exist, or is not yours.",
    "429": "A limit or a budget is spent. See `Retry-After`.",
    "4XX": "Another fault of the request, such as a body that is too large.",
    "5XX": "No host can take the request now, or the server has failed.",
}

# An example holds what a request needs and no more. Swagger UI would make one of every field, each null.
_EXAMPLE_FIELDS = {
    "model": "MODEL",
    "messages": [{"role": "user", "content": "Why is the sky blue?"}],
    "input": "Why is the sky blue?",
    "prompt": "The sky is blue because",
    "max_tokens": 200,
    "query": "Why is the sky blue?",
    "documents": ["Air scatters blue light most.", "The ferry leaves at nine."],
    "input_prefix": "def add(a, b):\n",
    "input_suffix": "\n\nprint(add(1, 2))",
    "subject": "user-42",
}


def _example(operation: Operation) -> Json:
    fields = getattr(msgspec.inspect.type_info(operation.body), "fields", ())
    needed = [each.encode_name for each in fields if each.required or each.name in operation.usual_fields]
    return {name: _EXAMPLE_FIELDS[name] for name in needed if name in _EXAMPLE_FIELDS}


class ShapesSchema(AutoSchema):
    @property
    def _operation(self) -> Operation:
        return cast(ApiView, self.view).operations[self.method.lower()]

    def get_operation(self, *args: Any, **kwargs: Any) -> Json | None:
        described = super().get_operation(*args, **kwargs)
        if described and "requestBody" in described:
            described["requestBody"]["required"] = True
            body = described["requestBody"]["content"].get("application/json")
            if body and (example := _example(self._operation)):
                body["example"] = example
        return described

    def get_operation_id(self) -> str:
        return self._operation.id

    def get_summary(self) -> str:
        return self._operation.summary

    def get_description(self) -> str:  # type: ignore[override]
        return ""  # Docstrings are for those who read the code.

    def get_auth(self) -> list[Json]:
        for name, scheme in _SECURITY.items():
            self._register(name, ResolvedComponent.SECURITY_SCHEMA, scheme)
        return [{name: []} for name in _SECURITY]

    def get_override_parameters(self) -> list[Any]:
        if not (query := self._operation.query):
            return []
        properties = self._schema(query, inline=True)["properties"]
        return [OpenApiParameter(name, schema) for name, schema in properties.items()]

    def get_request_serializer(self) -> Any:
        operation = self._operation
        return {operation.body_type: self._schema(operation.body)} if operation.body else None

    def get_response_serializers(self) -> Any:
        own = (shape for prefix, shape in _ERROR_SHAPES.items() if self.path.startswith(prefix))
        error = self._schema(next(own, OpenAIErrorBody))
        reply = OpenApiResponse(self._schema(self._operation.reply), "The reply.")
        responses: dict[Any, OpenApiResponse] = {(200, self._operation.reply_type): reply}
        if frame := self._operation.frame:
            media_type = self._operation.frame_type
            lines = {"description": "Unless `stream` is false: one of these on each line."}
            frames = (
                lines | {"anyOf": [self._schema(frame), error]}
                if media_type == JSON_LINES
                else self._events(frame)
            )
            responses[200, media_type] = OpenApiResponse(frames)
        return responses | {status: OpenApiResponse(error, text) for status, text in _ERRORS.items()}

    def _events(self, frame: Any) -> Json:
        events = [self._json_event(frame)]
        if self._operation.ends_with_done:
            events += [self._json_event(OpenAIErrorBody), {"properties": {"data": {"const": "[DONE]"}}}]
        return {"description": "With `stream`: server-sent events.", "anyOf": events}

    def _json_event(self, shape: Any) -> Json:
        data = {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": self._schema(shape),
        }
        return {"properties": {"data": data}}

    def _schema(self, shape: Any, *, inline: bool = False) -> Json:
        """Registers the shapes that it refers to. Unless it is `inline`, the result is itself a reference."""
        (schema,), components = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
        if inline:
            schema = components.pop(shape.__name__)
        for name, component in components.items():
            self._register(name, ResolvedComponent.SCHEMA, component)
        return schema

    def _register(self, name: str, kind: str, schema: Json) -> None:
        # With its text as its identity, two different shapes of one name get drf-spectacular's warning.
        identity = json.dumps(schema, sort_keys=True)
        self.registry.register_on_missing(ResolvedComponent(name, kind, schema, identity))
