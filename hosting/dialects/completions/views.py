"""`POST /v1/completions`."""

from typing import Any

from django.http import HttpResponseBase
from rest_framework.request import Request

from hosting.api.base import GenerationView, Replying
from hosting.api.operations import Operation
from hosting.dialects.completions.batch import ReplyingTogether
from hosting.dialects.completions.reader import CompletionsDialect, split_prompts
from hosting.dialects.completions.replies import Completion
from hosting.dialects.completions.shapes import CompletionRequest
from hosting.errors import as_api_error
from hosting.gateway.service import gateway


class CompletionsView(GenerationView):
    dialect = CompletionsDialect()
    operations = {
        "post": Operation(
            "createCompletion", "Continue a text", Completion, CompletionRequest, frame=Completion
        )
    }

    def post(self, request: Request, **kwargs: Any) -> HttpResponseBase:
        first, *others = split_prompts(self.body(), self.caller)
        batch = [gateway.admit(self.dialect, first, self.caller)]
        try:
            for body in others:
                batch.append(gateway.admit(self.dialect, body, self.caller))
        except Exception as error:
            return ReplyingTogether(batch, refusal=as_api_error(error))  # Their records must be closed.
        return ReplyingTogether(batch, refusal=None) if others else Replying(batch[0])
