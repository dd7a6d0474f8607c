"""`POST /v1/messages` and `POST /v1/messages/count_tokens`."""

from hosting.api.base import GenerationView
from hosting.dialects.messages.reader import CountTokensDialect, MessagesDialect


class MessagesView(GenerationView):
    dialect = MessagesDialect()


class CountTokensView(GenerationView):
    dialect = CountTokensDialect()
