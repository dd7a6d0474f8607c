"""A user's own batches and files, and the batches that they oversee. Every query starts from that user."""

from typing import Any

from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.db.models import F
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path

from hosting.accounts.callers import identify_without_key
from hosting.accounts.models import Team, User
from hosting.batches import files, lifecycle, oversight
from hosting.batches.endpoints import endpoint_of
from hosting.batches.lines import MAX_REQUESTS
from hosting.batches.models import Batch, File
from hosting.core.errors import invalid
from hosting.dashboard.access.roles import signed_in_user
from hosting.dashboard.access.stale_forms import button_view
from hosting.dashboard.pages import members_page, page, showing_refusal

BATCHES_A_PAGE = 20
FILES_A_PAGE = 20


@members_page
def batches(request: HttpRequest) -> HttpResponse:
    limits = {"max_requests": MAX_REQUESTS, "max_bytes": files.MAX_FILE_BYTES}
    teams = _teams_of(signed_in_user(request))
    return page(request, "batches/batches", "Batches", teams=teams, **limits, **_listing(request))


@members_page
def progress(request: HttpRequest) -> HttpResponse:
    return render(request, "dashboard/batches/progress.html", _listing(request))


@login_required
@button_view
def start(request: HttpRequest) -> HttpResponse:
    """With a file that the page's script has uploaded, or one from before."""
    with showing_refusal(request):
        caller = identify_without_key(signed_in_user(request), _chosen_team(request))
        file = files.find(request.POST.get("file", ""), caller)
        lifecycle.create(caller, file, endpoint_of(file))
    return redirect("batches")


@login_required
@button_view
def cancel(request: HttpRequest, batch_id: str) -> HttpResponse:
    user = signed_in_user(request)
    if own := Batch.objects.filter(user=user, pk=batch_id).first():
        lifecycle.cancel(own)
    else:
        oversight.cancel(get_object_or_404(oversight.overseen_by(user), pk=batch_id))
    return redirect("batches")


@members_page
def download(request: HttpRequest, file_id: str) -> StreamingHttpResponse:
    file = _own_file(request, file_id)
    return StreamingHttpResponse(files.content(file), headers=files.download_headers(file))


@login_required
@button_view
def delete(request: HttpRequest, file_id: str) -> HttpResponse:
    files.delete(_own_file(request, file_id).pk)
    return redirect("batches")


def _teams_of(user: User) -> list[Team]:
    return list(Team.objects.filter(memberships__user=user))


def _chosen_team(request: HttpRequest) -> int | None:
    teams = {str(team.pk): team.pk for team in _teams_of(signed_in_user(request))}
    if not (chosen := request.POST.get("team")) and len(teams) <= 1:
        return next(iter(teams.values()), None)
    if chosen not in teams:
        raise invalid("team", "Choose which of your teams pays for the batch.")
    return int(chosen)


def _own_file(request: HttpRequest, file_id: str) -> File:
    return get_object_or_404(files.visible(), user=signed_in_user(request), pk=file_id)


def _listing(request: HttpRequest) -> dict[str, Any]:
    user = signed_in_user(request)
    own_batches, own_files = oversight.overseen_by().filter(user=user), files.visible().filter(user=user)
    shown = Paginator(own_batches, BATCHES_A_PAGE).get_page(request.GET.get("batches"))
    results = own_files.filter(pk__in=[file_id for batch in shown for file_id in batch.result_file_ids])
    others = oversight.overseen_by(user).exclude(user=user)
    unfinished_first = others.order_by(F("ended_at").desc(nulls_first=True), "-pk")
    return {
        "batches": shown,
        "overseen": Paginator(unfinished_first, BATCHES_A_PAGE).get_page(request.GET.get("others")),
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
