"""A user's own batches and files. Every query here starts from the signed-in user."""

from typing import Any

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path
from django.views.decorators.cache import never_cache

from hosting.accounts.callers import Caller
from hosting.batches import files, lifecycle
from hosting.batches.endpoints import endpoint_of
from hosting.batches.lines import MAX_REQUESTS
from hosting.batches.models import Batch, File
from hosting.core.errors import ApiError
from hosting.dashboard.access.roles import signed_in_user
from hosting.dashboard.access.stale_forms import button_view
from hosting.dashboard.pages import page

BATCHES_A_PAGE = 20
FILES_A_PAGE = 20


@never_cache
@login_required
def batches(request: HttpRequest) -> HttpResponse:
    limits = {"max_requests": MAX_REQUESTS, "max_bytes": files.MAX_FILE_BYTES}
    return page(request, "batches/batches", "Batches", **limits, **_listing(request))


@never_cache
@login_required
def progress(request: HttpRequest) -> HttpResponse:
    return render(request, "dashboard/batches/progress.html", _listing(request))


@login_required
@button_view
def start(request: HttpRequest) -> HttpResponse:
    """With a file that the page's script has uploaded, or one from before."""
    caller = Caller(signed_in_user(request))
    try:
        file = files.find(request.POST.get("file", ""), caller)
        lifecycle.create(caller, file, endpoint_of(file))
    except ApiError as error:
        messages.error(request, error.message)
    return redirect("batches")


@login_required
@button_view
def cancel(request: HttpRequest, batch_id: str) -> HttpResponse:
    lifecycle.cancel(get_object_or_404(Batch, user=signed_in_user(request), pk=batch_id))
    return redirect("batches")


@never_cache
@login_required
def download(request: HttpRequest, file_id: str) -> StreamingHttpResponse:
    file = _own_file(request, file_id)
    return StreamingHttpResponse(files.content(file), headers=files.download_headers(file))


@login_required
@button_view
def delete(request: HttpRequest, file_id: str) -> HttpResponse:
    files.delete(_own_file(request, file_id).pk)
    return redirect("batches")


def _own_file(request: HttpRequest, file_id: str) -> File:
    return get_object_or_404(files.visible(), user=signed_in_user(request), pk=file_id)


def _listing(request: HttpRequest) -> dict[str, Any]:
    user = signed_in_user(request)
    own_batches, own_files = Batch.objects.filter(user=user), files.visible().filter(user=user)
    shown = Paginator(own_batches.order_by("-pk"), BATCHES_A_PAGE).get_page(request.GET.get("batches"))
    results = own_files.filter(pk__in=[file_id for batch in shown for file_id in batch.result_file_ids])
    return {
        "batches": shown,
        "kept_results": set(results.values_list("pk", flat=True)),
        "files": Paginator(own_files.order_by("-pk"), FILES_A_PAGE).get_page(request.GET.get("files")),
        "kept_bytes": files.kept_by(user.pk)[0],
        "quota_bytes": files.QUOTA_BYTES,
    }


# The script's upload goes to `batches/upload`, which hosting/api/routing.py serves.
urlpatterns = [
    path("batches/", batches, name="batches"),
    path("batches/progress/", progress, name="batch_progress"),
    path("batches/start/", start, name="start_batch"),
    path("batches/<batch_id>/cancel/", cancel, name="cancel_batch"),
    path("batches/files/<file_id>/", download, name="batch_file"),
    path("batches/<file_id>/delete/", delete, name="delete_batch_file"),
]
