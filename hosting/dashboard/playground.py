"""The playground's page. Its script talks to the websocket, as the signed-in user."""

from django.http import HttpRequest, HttpResponse

from hosting.accounts.callers import Caller
from hosting.catalog.models import Alias, ServedModel
from hosting.dashboard.access.roles import signed_in_user
from hosting.dashboard.pages import members_page, page
from hosting.gateway.lookup import text_models


@members_page
def playground(request: HttpRequest) -> HttpResponse:
    models = text_models(Caller(signed_in_user(request)))
    asked = request.GET.get("model", "").strip()
    alias = Alias.objects.filter(name=asked).order_by("-weight").first()
    chosen = alias.model.name if alias and asked not in models else asked
    unknown = "" if chosen in models else asked
    seeing = {model.name for model in ServedModel.objects.all() if model.served.kind == "vision"}
    return page(
        request, "playground", "Playground", models=models, seeing=seeing, chosen=chosen, unknown=unknown
    )
