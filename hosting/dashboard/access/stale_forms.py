"""Where a person goes when a form has outlived their sign-in."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import is_valid_path, reverse
from django.views.decorators.http import require_POST


def button_view(view: Callable[..., Any]) -> Callable[..., Any]:
    """For an address that takes only a POST, so that nobody is sent there after signing in."""
    guarded: Any = require_POST(view)
    guarded.is_button = True  # Decorators around it copy this.
    return guarded  # type: ignore[no-any-return]


def page_behind(address: str) -> str:
    """A local address itself or, if it is a button's, the nearest page above it."""
    path = urlsplit(address).path
    if path == reverse("admin:logout"):
        return reverse("home")
    if not (match := is_valid_path(path)) or not hasattr(match.func, "is_button"):
        return address
    above = (f"{parent}/" for parent in PurePosixPath(path).parents)
    return next(filter(is_valid_path, above), reverse("home"))


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    """In place of Django's page for a failed CSRF check."""
    context = {
        "back": page_behind(request.get_full_path()),
        "is_foreign": reason.startswith(("Origin", "Referer")),
    }
    return render(request, "dashboard/access/stale_form.html", context, status=403)
