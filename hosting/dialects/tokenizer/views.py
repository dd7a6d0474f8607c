"""`/tokenize`, `/detokenize` and `/tokenizer_info`, at the root as vLLM has them."""

from django.http import HttpResponseBase
from msgspec import to_builtins
from rest_framework.request import Request

from hosting.dialects.tokenizer import shapes
from hosting.dialects.tokenizer.reader import DetokenizeDialect, TokenizeDialect, TokenizerInfoDialect
from hosting.gateway.service import gateway
from hosting.transport.operations import Operation
from hosting.transport.views import ApiView, GenerationView, Replying


class TokenizeView(GenerationView):
    dialect = TokenizeDialect()
    operations = {
        "post": Operation(
            "tokenize", "Turn a text or a chat into tokens", shapes.Tokenized, shapes.TokenizeRequest
        )
    }


class DetokenizeView(GenerationView):
    dialect = DetokenizeDialect()
    operations = {
        "post": Operation("detokenize", "Turn tokens into text", shapes.Detokenized, shapes.DetokenizeRequest)
    }


class TokenizerInfoView(ApiView):
    operations = {
        "get": Operation(
            "describeTokenizer", "Name the special tokens", shapes.TokenizerInfo, query=shapes.ForModel
        )
    }

    def get(self, request: Request) -> HttpResponseBase:
        query = to_builtins(self.query(shapes.ForModel))
        return Replying(gateway.admit(TokenizerInfoDialect(), query, self.caller))
