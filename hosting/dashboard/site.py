"""The admin site. Members' pages borrow its frame, and everyone signs in at its door."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.views import LogoutView
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from unfold.sites import UnfoldAdminSite

from hosting.core.environment import sso_settings
from hosting.dashboard import aliases, workers
from hosting.dashboard.access.roles import is_admin
from hosting.dashboard.access.signin import SignIn
from hosting.dashboard.capacity.views import capacity
from hosting.dashboard.overview import buttons
from hosting.dashboard.overview import views as overview
from hosting.dashboard.records.misses import misses
from hosting.workers.maintenance import ACTIONS


class Site(UnfoldAdminSite):
    def has_permission(self, request: HttpRequest) -> bool:
        return is_admin(request)

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        """As Django's, but a member is not asked to sign in again."""
        guarded = super().admin_view(view, cacheable)

        @wraps(guarded)
        def turn_members_away(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if request.user.is_anonymous or is_admin(request):
                return guarded(request, *args, **kwargs)
            if request.path == reverse("admin:index"):
                return redirect("account")
            raise PermissionDenied

        return turn_members_away

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        context = super().each_context(request)
        if request.user.is_authenticated and not is_admin(request):
            # Unfold draws its header and sidebar only with these. They grant nothing.
            context |= {"has_permission": True, "sidebar_navigation": self.get_sidebar_list(request)}
        return context | {
            "is_admin": is_admin(request),
            "sso_name": sso_settings.issuer and sso_settings.oidc_name,
        }

    def get_urls(self) -> list[Any]:
        own: list[URLPattern] = [
            path("", self.admin_view(overview.overview), name="index"),
            path("hosts/", self.admin_view(overview.hosts), name="hosts"),
            path("capacity/", self.admin_view(capacity), name="capacity"),
            path("cache-misses/", self.admin_view(misses), name="misses"),
            path("fleet/", self.admin_view(workers.workers), name="workers"),
            path("fleet/token/", self.admin_view(workers.renew_token), name="worker_token"),
            path("disks/", self.admin_view(workers.show_disks), name="disks"),
            path("disks/prune/", self.admin_view(workers.prune), name="worker_prune"),
            path("alerts/", self.admin_view(overview.alerts), name="alerts"),
            path("aliases/", self.admin_view(aliases.aliases), name="aliases"),
            path("aliases/remove/", self.admin_view(aliases.remove), name="remove_alias"),
            path("test-alert/", self.admin_view(buttons.send_test_alert), name="test_alert"),
            *(
                path(f"{name}/", self.admin_view(buttons.maintain), {"action": name}, name=f"worker_{name}")
                for name in ACTIONS
            ),
            path("login/", SignIn.as_view(), name="login"),
            path("logout/", LogoutView.as_view(), name="logout"),
        ]
        taken = {pattern.name for pattern in own}
        return own + [url for url in super().get_urls() if getattr(url, "name", None) not in taken]
