"""The playground's page. Its script talks to the websocket, as the signed-in user."""

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache

from hosting.accounts.callers import Caller
from hosting.catalog.models import ServedModel
from hosting.dashboard.access.roles import signed_in_user
from hosting.dashboard.pages import page


@never_cache
@login_required
def playground(request: HttpRequest) -> HttpResponse:
    names = [model.name for model in ServedModel.objects.all() if model.generates]
    models = list(filter(Caller(signed_in_user(request)).may_use, names))
    return page(request, "playground", "Playground", models=models, chosen=request.GET.get("model"))
