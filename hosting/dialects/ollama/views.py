"""The routes of Ollama's API that run a model, and those that would change which models there are."""

import re
from typing import Any, NoReturn

from django.http import HttpResponseBase
from msgspec import Struct, to_builtins
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.core.errors import ApiError
from hosting.dialects.ollama import reader, replies, shapes
from hosting.dialects.ollama.names import registered
from hosting.gateway.dialect import Json
from hosting.gateway.lookup import find_model
from hosting.transport.bodies import validate
from hosting.transport.connection import JSON_LINES
from hosting.transport.in_flight import admit_within
from hosting.transport.operations import Operation
from hosting.transport.views import ApiView, GenerationView, Replying

_NO_TIME = re.compile(r"0+(\.0*)?[a-z]*")


class _OllamaView(GenerationView):
    def post(self, request: Request, **kwargs: Any) -> HttpResponseBase:
        body = self.body()
        if not self.asks_nothing(body):
            return Replying(admit_within(self.scope["hold"], self.dialect, body, self.caller))
        name = validate({"model": body.get("model")}, shapes.OllamaEmbeddingRequest).model
        find_model(registered(name), self.caller)
        return Response(to_builtins(self.nothing(name)))

    def asks_nothing(self, body: Json) -> bool:
        return all(body.get(name) in (None, "", []) for name in ("input", "prompt", "messages", "suffix"))

    def nothing(self, model: str) -> Struct:
        raise NotImplementedError


class _ReplyView(_OllamaView):
    dialect: reader.OllamaDialect

    def asks_nothing(self, body: Json) -> bool:
        """A request to unload the model. Others may be using it, so its host decides when it goes."""
        return super().asks_nothing(body) and bool(_NO_TIME.fullmatch(str(body.get("keep_alive"))))

    def nothing(self, model: str) -> Struct:
        reply = self.dialect.wrap(model, replies.OllamaMessage())
        reply.done, reply.done_reason = True, "unload"
        return reply


class OllamaChatView(_ReplyView):
    dialect = reader.OllamaChatDialect()
    operations = {
        "post": Operation(
            "ollamaChat",
            "Continue a chat",
            replies.OllamaChatReply,
            shapes.OllamaChatRequest,
            frame=replies.OllamaChatReply,
            frame_type=JSON_LINES,
            usual_fields=("messages",),
        )
    }


class OllamaGenerateView(_ReplyView):
    dialect = reader.OllamaGenerateDialect()
    operations = {
        "post": Operation(
            "ollamaGenerate",
            "Answer a prompt, continue it, or fill a gap",
            replies.OllamaGenerateReply,
            shapes.OllamaGenerateRequest,
            frame=replies.OllamaGenerateReply,
            frame_type=JSON_LINES,
            usual_fields=("prompt",),
        )
    }


class OllamaEmbedView(_OllamaView):
    dialect = reader.OllamaEmbedDialect()
    operations = {
        "post": Operation(
            "ollamaEmbed", "Turn texts into vectors", replies.OllamaEmbeddings, shapes.OllamaEmbedRequest
        )
    }

    def nothing(self, model: str) -> Struct:
        return replies.OllamaEmbeddings(model, [])


class OllamaEmbeddingView(_OllamaView):
    dialect = reader.OllamaEmbeddingDialect()
    operations = {
        "post": Operation(
            "ollamaEmbedding",
            "Turn one text into a vector",
            replies.OllamaEmbedding,
            shapes.OllamaEmbeddingRequest,
            usual_fields=("prompt",),
        )
    }

    def nothing(self, model: str) -> Struct:
        return replies.OllamaEmbedding([])


class OllamaChangeView(ApiView):
    schema = None

    def post(self, request: Request) -> NoReturn:
        message = (
            "Models cannot be pulled, created, copied, pushed or deleted through this API. "
            "An admin manages them on the dashboard or with `russet models`, and `/api/tags` lists yours."
        )
        raise ApiError(400, "unsupported_operation", message)

    delete = post
