"""What applies to every page."""

from collections.abc import Callable
from zoneinfo import ZoneInfo

from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from hosting.dashboard.pasted import mask_secrets

Handler = Callable[[HttpRequest], HttpResponse]


def refuse_nul(get_response: Handler) -> Handler:
    """PostgreSQL raises on a NUL in a query, and the admin passes ids and filters straight to it."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if "%00" in request.get_full_path():
            raise BadRequest("The address holds a NUL character.")
        return get_response(request)

    return middleware


def mask_searched_keys(get_response: Handler) -> Handler:
    """A search for a whole key becomes one for its prefix, so that no page or link repeats the key."""

    def middleware(request: HttpRequest) -> HttpResponse:
        searched = request.GET.getlist("q")
        if (masked := [*map(mask_secrets, searched)]) != searched:
            query = request.GET.copy()
            query.setlist("q", masked)
            request.META["QUERY_STRING"] = query.urlencode()
            vars(request)["GET"] = query
        return get_response(request)

    return middleware


def viewers_zone(get_response: Handler) -> Handler:
    """Times are written and read in the zone that static/dashboard/zone.js reports, or else in the service's.

    The days of budgets and usage are the service's for everyone: ask for those with `get_default_timezone`.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        try:
            zone = ZoneInfo(request.COOKIES["russet_zone"][:64])
        except (LookupError, OSError, ValueError):
            zone = None
        with timezone.override(zone):
            return get_response(request)

    return middleware
