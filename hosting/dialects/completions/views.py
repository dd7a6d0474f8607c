"""`POST /v1/completions`."""

from typing import Any

from django.http import HttpResponseBase
from rest_framework.request import Request

from hosting.dialects.completions.prompt_list import DIALECT, ReplyingTogether, admit_prompts
from hosting.dialects.completions.replies import Completion
from hosting.dialects.completions.shapes import CompletionRequest
from hosting.transport.operations import Operation
from hosting.transport.views import GenerationView, Replying


class CompletionsView(GenerationView):
    dialect = DIALECT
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
        prompts = admit_prompts(self.body(), self.caller)
        return ReplyingTogether(prompts) if len(prompts) > 1 else Replying(prompts[0])
