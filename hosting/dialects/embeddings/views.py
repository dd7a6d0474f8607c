"""`POST /v1/embeddings`."""

from hosting.dialects.embeddings.reader import EmbeddingsDialect
from hosting.dialects.embeddings.shapes import EmbeddingList, EmbeddingRequest
from hosting.transport.operations import Operation
from hosting.transport.views import GenerationView


class EmbeddingsView(GenerationView):
    dialect = EmbeddingsDialect()
    operations = {
        "post": Operation("createEmbedding", "Turn texts into vectors", EmbeddingList, EmbeddingRequest)
    }
