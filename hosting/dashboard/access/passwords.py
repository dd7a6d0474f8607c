"""Setting a password: by a one-time link that an admin passes on, or by knowing the old one."""

from typing import Any

from django.contrib.auth import get_user, views
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.messages.views import SuccessMessageMixin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import reverse, reverse_lazy
from django.utils.http import urlsafe_base64_encode

from hosting.accounts.models import User
from hosting.accounts.passwords import link_tokens
from hosting.audit.origins import Channel, acting
from hosting.dashboard.access.roles import signed_in_user
from hosting.dashboard.pages import FramedView, public_url


def has_password(user: User) -> bool:
    return bool(user.password) and user.has_usable_password()


def new_password_link(request: HttpRequest, user: User) -> str:
    """It voids the user's earlier links and their password, and so ends their sessions."""
    user.set_unusable_password()
    user.save(update_fields=["password"])
    user_id = urlsafe_base64_encode(str(user.pk).encode())
    return public_url(request, reverse("set_password", args=[user_id, link_tokens.issue(user)]))


class SetPassword(FramedView, views.PasswordResetConfirmView):
    template_name = "dashboard/access/set_password.html"
    post_reset_login = True
    success_url = reverse_lazy("home")
    token_generator = link_tokens

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        # The token is kept in the session. Looking at an outdated one empties it, so that comes first.
        get_user(request)
        return super().dispatch(request, *args, **kwargs)

    def form_valid(self, form: Any) -> HttpResponse:
        with acting(Channel.DASHBOARD, self.request, form.user, via="password link"):
            return super().form_valid(form)

    def get_user(self, uidb64: str) -> User | None:
        user = super().get_user(uidb64)
        return user if isinstance(user, User) and user.is_active and user.uses_password else None


class ChangePassword(FramedView, SuccessMessageMixin[PasswordChangeForm], views.PasswordChangeView):
    template_name = "dashboard/access/change_password.html"
    title = "Change password"
    success_url = reverse_lazy("account")
    success_message = "Your password is changed, and your other browsers are signed out."

    def get_form_kwargs(self) -> dict[str, Any]:
        if not signed_in_user(self.request).uses_password:
            raise PermissionDenied
        return super().get_form_kwargs()
