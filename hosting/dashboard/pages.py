"""What the pages share: the site's frame, and an admin class with buttons."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from django.conf import settings
from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import urlencode
from django.views.decorators.cache import never_cache
from django.views.generic.base import ContextMixin
from unfold.admin import ModelAdmin

from hosting.audit.models import kind_of
from hosting.core.errors import ApiError
from hosting.dashboard.access.stale_forms import button_view


def page(request: HttpRequest, template: str, title: str, **context: Any) -> TemplateResponse:
    context = admin.site.each_context(request) | {"title": title} | context
    return TemplateResponse(request, f"dashboard/{template}.html", context)


def members_page(view: Callable[..., Any]) -> Callable[..., Any]:
    """For anybody who is signed in. What it shows is theirs alone, so no cache may keep it."""
    return never_cache(login_required(view))


@contextmanager
def showing_refusal(request: HttpRequest) -> Iterator[None]:
    """For a button: the next page says why it did nothing."""
    try:
        yield
    except ApiError as error:
        messages.error(request, error.message)


def public_url(request: HttpRequest, location: str) -> str:
    return f"{settings.PUBLIC_URL}{location}" if settings.PUBLIC_URL else request.build_absolute_uri(location)


class FramedView(ContextMixin):
    """Puts one of Django's class-based views in the site's frame."""

    request: HttpRequest

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return admin.site.each_context(self.request) | super().get_context_data(**kwargs)


class Admin(ModelAdmin):
    # Methods (request, object) that get an address under the object's. Unlike Unfold's actions, which
    # change things on a GET, they take only a POST with its CSRF token.
    buttons: ClassVar[tuple[str, ...]] = ()
    actions = None
    show_facets = admin.ShowFacets.NEVER
    empty_value_display = "–"

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(button_view(self._press))
        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        own = [
            path(f"<object_id>/{name}/", view, {"button": name}, name=f"{prefix}_{name}")
            for name in self.buttons
        ]
        return own + super().get_urls()

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        context |= {"show_save_and_add_another": False, "show_save_and_continue": False}
        if original := context["original"]:
            context |= self.about(original)
        return super().render_change_form(request, context, *args, **kwargs)

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        super().save_formset(request, form, formset, change)
        if gone := getattr(formset, "gone", 0):
            rows = formset.model._meta.verbose_name_plural
            messages.warning(
                request, f"Since the form was opened, it has lost {gone} of its {rows}. Saving restored none."
            )

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        about = f"{kind_of(self.model)} {unquote(object_id)}"
        return redirect(f"{reverse('admin:audit_entry_changelist')}?{urlencode({'about': about})}")

    def _log_nothing(self, *args: Any, **kwargs: Any) -> Any:
        """The audit log takes the place of Django's own history."""

    log_addition = log_change = log_deletions = _log_nothing

    def about(self, original: Any) -> dict[str, Any]:
        """What the template shows above the form of an object."""
        return {}

    def object_or_404(self, request: HttpRequest, object_id: str) -> Any:
        if (found := self.get_object(request, unquote(object_id))) is None:
            raise Http404
        return found

    def _press(self, request: HttpRequest, object_id: str, button: str) -> HttpResponse:
        response: HttpResponse = getattr(self, button)(request, self.object_or_404(request, object_id))
        return response
