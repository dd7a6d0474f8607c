"""`POST /v1/messages` and `POST /v1/messages/count_tokens`."""

from hosting.dialects.messages.reader import CountTokensDialect, MessagesDialect
from hosting.dialects.messages.replies import Message, MessageEvent, TokenCount
from hosting.dialects.messages.shapes import CountTokensRequest, MessagesRequest
from hosting.transport.operations import Operation
from hosting.transport.views import GenerationView


class MessagesView(GenerationView):
    dialect = MessagesDialect()
    operations = {
        "post": Operation(
            "createMessage", "Write the next message", Message, MessagesRequest, frame=MessageEvent
        )
    }


class CountTokensView(GenerationView):
    dialect = CountTokensDialect()
    operations = {"post": Operation("countTokens", "Count a prompt's tokens", TokenCount, CountTokensRequest)}
