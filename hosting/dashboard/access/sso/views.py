"""The way to the provider, and the way back."""

import logging
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any

from django.contrib import auth, messages
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from hosting.accounts.models import User
from hosting.audit.models import Entry
from hosting.audit.origins import Channel, acting
from hosting.core.environment import sso_settings
from hosting.core.errors import quoted
from hosting.dashboard.access.sso.accounts import Person, Refused, admit
from hosting.dashboard.access.sso.provider import Provider, ProviderError
from hosting.dashboard.access.stale_forms import page_behind
from hosting.dashboard.pages import page, public_url

logger = logging.getLogger(__name__)

View = Callable[[HttpRequest], HttpResponse]

SESSION_LENGTH = timedelta(hours=12)
ATTEMPTS = "sso_attempts"  # In the session, by their state.
MOST_ATTEMPTS = 20  # One for each tab.


def _with_provider(view: View) -> Any:
    @never_cache
    @wraps(view)
    def guarded(request: HttpRequest) -> HttpResponse:
        if not sso_settings.issuer:
            raise Http404
        try:
            return view(request)
        except ProviderError as error:
            logger.error("Single sign-on with %s failed: %r", sso_settings.issuer, str(error))
            reason = (
                "The provider gave no usable answer. Try again; an admin finds the cause in Russet's log."
            )
            return _failure(request, 502, reason)

    return guarded


@_with_provider
def start(request: HttpRequest) -> HttpResponse:
    """A GET signs in. A POST, which no other site can send, connects the account that is signed in."""
    connecting = request.user.pk if request.method == "POST" else None
    if request.method == "POST" and connecting is None:
        return redirect("admin:login")
    attempt = Provider().begin(public_url(request, reverse("sso_callback")))
    address, wanted = attempt.pop("url"), request.GET.get("next", "")
    is_ours = url_has_allowed_host_and_scheme(wanted, request.get_host(), request.is_secure())
    attempt |= {"connecting": connecting, "next": wanted if is_ours else "/"}
    attempts = [*request.session.get(ATTEMPTS, {}).items(), (attempt["state"], attempt)]
    request.session[ATTEMPTS] = dict(attempts[-MOST_ATTEMPTS:])
    return redirect(address)


@_with_provider
@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    if attempt := request.session.get(ATTEMPTS, {}).pop(request.GET.get("state"), None):
        request.session.save()  # It works once, and Django saves no session if the answer is a 502.
    if not request.GET.get("code"):
        said = request.GET.get("error_description") or request.GET.get("error")
        # Without an attempt, anybody may have written those words into a link.
        reason = f" It said {quoted(said)}." if attempt and said else ""
        return _failure(request, 403, f"The provider did not sign you in.{reason}")
    if attempt is None or attempt["connecting"] not in (None, request.user.pk):
        return _failure(
            request, 400, "This sign-in is used up, or was begun in another browser. Start again."
        )
    answer = Provider().redeem(request.GET["code"], attempt)
    person = Person.of(answer.claims)
    connecting = User.objects.filter(pk=attempt["connecting"]).first()
    is_new = not (connecting or person.user)
    with acting(Channel.SSO, request, connecting or person.user, via=sso_settings.issuer):
        try:
            user = admit(person, answer.grant, connecting)
        except Refused as refusal:
            note = f"Subject {person.subject}: {refusal}"
            Entry.objects.record("sign_in_failed", "user", person.user or person.username, note=note)
            return _failure(request, 403, str(refusal))
        request.session.flush()
        auth.login(request, user)
    request.session.set_expiry(SESSION_LENGTH)
    if connecting:
        messages.success(
            request, f"Your account is connected. From here on, sign in with {sso_settings.oidc_name}."
        )
    elif is_new and user.username != person.username:
        text = f"The name {person.username} was taken. If that account is yours, ask an admin to link it."
        messages.warning(request, text)
    return HttpResponseRedirect(page_behind(attempt["next"]))


def _failure(request: HttpRequest, status: int, reason: str) -> HttpResponse:
    response = page(request, "access/sso_failed", "Single sign-on", reason=reason)
    response.status_code = status
    return response
