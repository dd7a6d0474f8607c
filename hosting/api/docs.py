"""`/openapi.json`, and the page that shows it. Both are public: they say nothing of this installation."""

from functools import cache

import msgspec
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.views import SpectacularSwaggerView

from hosting.api import urls


@cache
def description() -> bytes:
    return msgspec.json.encode(SchemaGenerator(urlconf=urls).get_schema(public=True))


@require_safe
def openapi(request: HttpRequest) -> HttpResponse:
    return HttpResponse(description(), content_type="application/json")


page = SpectacularSwaggerView.as_view(url_name="openapi", authentication_classes=())
