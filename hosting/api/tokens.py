"""`POST /v1/tokens`: an app's backend trades its key for a short-lived token that a page may hold."""

import time
from typing import Annotated, cast

import msgspec
from msgspec import Meta
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.accounts.callers import mint_token
from hosting.accounts.models import ApiKey
from hosting.dialects.fields import ModelName
from hosting.gateway.lookup import find_model
from hosting.transport.bodies import validate
from hosting.transport.operations import Operation
from hosting.transport.views import ApiView

USUAL_SECONDS = 600
MAX_SECONDS = 3600


class TokenRequest(msgspec.Struct):
    subject: Annotated[
        str, Meta(min_length=1, max_length=200, pattern=r"^[^\x00]*$", description="The app's own user.")
    ]
    model: ModelName | None = None
    expires_in: Annotated[int, Meta(ge=1, le=MAX_SECONDS, description="Seconds.")] | None = None


class Token(msgspec.Struct):
    token: str
    subject: str
    model: str | None
    expires_at: int


class TokenView(ApiView):
    operations = {"post": Operation("createToken", "Mint a short-lived browser token", Token, TokenRequest)}

    def post(self, request: Request) -> Response:
        wanted = validate(self.body(), TokenRequest)
        model = None
        if wanted.model:
            found = find_model(wanted.model, self.caller)
            model = found.model.name if self.caller.may_use(found.model.name) else found.alias
        expires_at = round(time.time()) + (wanted.expires_in or USUAL_SECONDS)
        token = mint_token(cast(ApiKey, self.caller.key), wanted.subject, model, expires_at)
        answer = Token(token, wanted.subject, model, expires_at)
        return Response(msgspec.to_builtins(answer), headers={"cache-control": "no-store"})
