"""Holds API requests and websockets to RUSSET_ALLOWED_HOSTS, as Django's middleware does the pages."""

from collections.abc import Mapping
from typing import Any

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest

from hosting.core.errors import invalid


def check_host(scope: Mapping[str, Any]) -> None:
    request = HttpRequest()
    name, port = scope.get("server") or ("unknown", 0)
    request.META = {"SERVER_NAME": name, "SERVER_PORT": port}
    if hosts := [value for name, value in scope["headers"] if name == b"host"]:
        request.META["HTTP_HOST"] = b",".join(hosts).decode("latin-1")
    try:
        request.get_host()
    except DisallowedHost:
        raise invalid(None, "The Host header is not allowed. Add it to RUSSET_ALLOWED_HOSTS.") from None
