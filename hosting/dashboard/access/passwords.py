"""Setting a password: by a one-time link that an admin passes on, or by knowing the old one."""

from django.contrib.auth import views
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.tokens import default_token_generator
from django.contrib.messages.views import SuccessMessageMixin
from django.http import HttpRequest
from django.urls import reverse, reverse_lazy
from django.utils.http import urlsafe_base64_encode

from hosting.accounts.models import User
from hosting.dashboard.pages import FramedView, public_url


def has_password(user: User) -> bool:
    return bool(user.password) and user.has_usable_password()


def new_password_link(request: HttpRequest, user: User) -> str:
    """Its token signs the user's password hash and last sign-in, so it dies when either changes."""
    if not has_password(user):
        user.set_unusable_password()  # A new random value, which voids earlier invitations.
        user.save(update_fields=["password"])
    user_id = urlsafe_base64_encode(str(user.pk).encode())
    token = default_token_generator.make_token(user)
    return public_url(request, reverse("set_password", args=[user_id, token]))


class SetPassword(FramedView, views.PasswordResetConfirmView):
    template_name = "dashboard/access/set_password.html"
    post_reset_login = True
    success_url = reverse_lazy("home")

    def get_user(self, uidb64: str) -> User | None:
        user = super().get_user(uidb64)
        return user if isinstance(user, User) and user.is_active else None


class ChangePassword(FramedView, SuccessMessageMixin[PasswordChangeForm], views.PasswordChangeView):
    template_name = "dashboard/access/change_password.html"
    title = "Change password"
    success_url = reverse_lazy("account")
    success_message = "Your password is changed, and your other browsers are signed out."
