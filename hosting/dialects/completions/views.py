"""`POST /v1/completions`."""

from hosting.api.base import GenerationView
from hosting.dialects.completions.reader import CompletionsDialect


class CompletionsView(GenerationView):
    dialect = CompletionsDialect()
