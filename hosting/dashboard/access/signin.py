"""One sign-in page for both roles, and the address that sends each to their own first page."""

import math
from typing import Any

from django.contrib import messages
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from hosting.accounts.models import User
from hosting.accounts.models.users import RESCUE_LENGTH
from hosting.audit.models import Entry
from hosting.core.environment import sso_settings
from hosting.dashboard.access.roles import is_admin
from hosting.dashboard.access.stale_forms import page_behind
from hosting.dashboard.access.throttle import Throttle
from hosting.dashboard.pages import FramedView

PASSWORDS_OFF = (
    "Use single sign-on. Only a password that `russet password` printed in the last hour works here."
)
FEWER_TRIES = "Too many wrong passwords have come from your address, so you have fewer tries than usual."


def home(request: HttpRequest) -> HttpResponse:
    if request.user.is_anonymous:
        return redirect("admin:login")
    return redirect("admin:index" if is_admin(request) else "account")


class SignInForm(AuthenticationForm):
    error_messages = AuthenticationForm.error_messages | {"invalid_login": "Wrong username or password."}
    wait_seconds = 0
    account: User | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.data.get("username"):  # The password is typed next, and must not show beside the name.
            self.fields["username"].widget.attrs["autofocus"] = False
            self.fields["password"].widget.attrs["autofocus"] = True

    def clean_username(self) -> str:
        """In the account's own spelling, so that another letter case works, and earns no extra guesses."""
        self.account = User.named(self.cleaned_data["username"])
        return self.account.username if self.account else str(self.cleaned_data["username"])

    def confirm_login_allowed(self, user: Any) -> None:
        super().confirm_login_allowed(user)
        if not (user.uses_password or user.is_being_rescued):
            Entry.objects.record("sign_in_failed", "user", user, note="They must use single sign-on.")
            raise ValidationError(PASSWORDS_OFF)

    def get_invalid_login_error(self) -> ValidationError:
        if not sso_settings.oidc_passwords:
            return ValidationError(PASSWORDS_OFF)
        # Only somebody who knows the password learns that the account exists.
        if (
            (user := self.account)
            and not user.is_active
            and user.check_password(self.cleaned_data["password"])
        ):
            return ValidationError("This account is deactivated. Ask an admin to activate it.")
        return super().get_invalid_login_error()

    def clean(self) -> dict[str, Any]:
        if self.errors or not self.request:
            return self.cleaned_data
        self.throttle = Throttle(self.request, self.cleaned_data["username"])
        self.wait_seconds = self.throttle.take_turn()
        if self.wait_seconds:
            minutes = math.ceil(self.wait_seconds / 60)
            raise ValidationError(f"Too many wrong passwords. Try again in {minutes} min.")
        try:
            with self.throttle.checking():
                return super().clean()
        except ValidationError as error:
            self.wait_seconds = self.throttle.suspect_seconds
            raise ValidationError([error, FEWER_TRIES] if self.wait_seconds else error) from None


class SignIn(FramedView, LoginView):
    template_name = "dashboard/access/sign_in.html"
    form_class = SignInForm

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(has_passwords=sso_settings.oidc_passwords, **kwargs)

    def get_success_url(self) -> str:
        wanted = super().get_success_url()
        if (page := page_behind(wanted)) != wanted:
            messages.warning(self.request, "You had been signed out, so nothing was changed. Try it again.")
        return page

    def form_valid(self, form: Any) -> HttpResponse:
        response = super().form_valid(form)
        form.throttle.note_success(response)
        if not form.get_user().uses_password:  # It was a rescue, which must not last for weeks.
            self.request.session.set_expiry(RESCUE_LENGTH)
        return response

    def form_invalid(self, form: Any) -> HttpResponse:
        response = super().form_invalid(form)
        if form.wait_seconds:
            response.status_code = 429
            response["Retry-After"] = form.wait_seconds
        return response
