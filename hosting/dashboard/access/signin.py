"""One sign-in page for both roles, and the address that sends each to their own first page."""

import math
from typing import Any

from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from hosting.dashboard.access.roles import is_admin
from hosting.dashboard.access.throttle import Throttle
from hosting.dashboard.pages import FramedView


def home(request: HttpRequest) -> HttpResponse:
    if request.user.is_anonymous:
        return redirect("admin:login")
    return redirect("admin:index" if is_admin(request) else "account")


class SignInForm(AuthenticationForm):
    error_messages = AuthenticationForm.error_messages | {"invalid_login": "Wrong username or password."}
    wait_seconds = 0

    def clean(self) -> dict[str, Any]:
        if self.request and not self.errors:
            self.throttle = Throttle(self.request, self.cleaned_data["username"])
            self.wait_seconds = self.throttle.take_turn()
        if self.wait_seconds:
            minutes = math.ceil(self.wait_seconds / 60)
            raise ValidationError(f"Too many wrong passwords. Try again in {minutes} min.")
        return super().clean()


class SignIn(FramedView, LoginView):
    template_name = "dashboard/access/sign_in.html"
    form_class = SignInForm

    def form_valid(self, form: Any) -> HttpResponse:
        response = super().form_valid(form)
        form.throttle.note_success(response)
        return response

    def form_invalid(self, form: Any) -> HttpResponse:
        response = super().form_invalid(form)
        if form.wait_seconds:
            response.status_code = 429
            response["Retry-After"] = form.wait_seconds
        return response
