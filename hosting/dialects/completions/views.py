"""`POST /v1/completions`."""

from typing import Any

from django.http import HttpResponseBase
from rest_framework.request import Request

from hosting.dialects.completions.batch import ReplyingTogether
from hosting.dialects.completions.reader import CompletionsDialect, split_prompts
from hosting.dialects.completions.replies import Completion
from hosting.dialects.completions.shapes import CompletionRequest
from hosting.gateway.service import gateway
from hosting.transport.operations import Operation
from hosting.transport.views import GenerationView, Replying


class CompletionsView(GenerationView):
    dialect = CompletionsDialect()
    operations = {
        "post": Operation(
            "createCompletion",
            "Continue a text",
            Completion,
            CompletionRequest,
            frame=Completion,
            ends_with_done=True,
        )
    }

    def post(self, request: Request, **kwargs: Any) -> HttpResponseBase:
        batch = gateway.admit_all(self.dialect, split_prompts(self.body(), self.caller), self.caller)
        return ReplyingTogether(batch) if len(batch) > 1 else Replying(batch[0])
