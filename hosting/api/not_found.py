"""Answers for the routes that Russet lacks, in the shape that SDKs can show."""

from typing import Any, NoReturn

from rest_framework.request import Request

from hosting.core.errors import ApiError, quoted
from hosting.transport.views import ApiView


class NotFoundView(ApiView):
    authentication_classes = ()
    schema = None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> NoReturn:
        message = (
            f"There is no route {request.method} {quoted(request.path)}. "
            "OpenAI's clients need a base URL that ends in /v1, and others one that does not. "
            "/docs/ lists the routes."
        )
        raise ApiError(404, "unknown_url", message)
