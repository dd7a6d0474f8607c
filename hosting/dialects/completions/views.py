"""`POST /v1/completions`."""

from hosting.api.base import GenerationView
from hosting.api.operations import Operation
from hosting.dialects.completions.reader import CompletionsDialect
from hosting.dialects.completions.replies import Completion
from hosting.dialects.completions.shapes import CompletionRequest


class CompletionsView(GenerationView):
    dialect = CompletionsDialect()
    operations = {
        "post": Operation(
            "createCompletion", "Continue a text", Completion, CompletionRequest, frame=Completion
        )
    }
