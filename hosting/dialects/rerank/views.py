"""`POST /v1/rerank`, and `/v2/rerank`, to which Cohere's newer clients go."""

from hosting.dialects.rerank.reader import RerankDialect
from hosting.dialects.rerank.shapes import Ranking, RerankRequest
from hosting.transport.operations import Operation
from hosting.transport.views import GenerationView


class RerankView(GenerationView):
    dialect = RerankDialect()
    operations = {"post": Operation("rerank", "Rank documents against a query", Ranking, RerankRequest)}


class RerankV2View(RerankView):
    operations = {"post": Operation("rerankV2", "The same as /v1/rerank", Ranking, RerankRequest)}
