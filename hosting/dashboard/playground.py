"""The playground's page. Its script talks to the websocket, as the signed-in user."""

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache

from hosting.accounts.callers import Caller
from hosting.catalog.models import Alias, ServedModel
from hosting.dashboard.access.roles import signed_in_user
from hosting.dashboard.pages import page


@never_cache
@login_required
def playground(request: HttpRequest) -> HttpResponse:
    names = [model.name for model in ServedModel.objects.all() if model.generates]
    models = list(filter(Caller(signed_in_user(request)).may_use, names))
    asked = request.GET.get("model", "").strip()
    alias = Alias.objects.filter(name=asked).first()
    chosen = alias.model.name if alias and asked not in names else asked
    unknown = "" if chosen in models else asked
    return page(request, "playground", "Playground", models=models, chosen=chosen, unknown=unknown)
