"""Fills an installation with rows that are hard to fit on a page, and prints every named route's address.

A page that is added later is found by itself. If it shows a row of a new table, that row gets plain values,
unless `fill` makes a better one.
"""

import json
from datetime import timedelta

import django
from django.contrib import admin
from django.urls import URLResolver, get_resolver, reverse
from django.utils import timezone
from django.utils.http import urlsafe_base64_encode

LONG_MODEL = "mlx-community/Qwen3-Coder-30B-A3B-Instruct-4bit-DWQ"
LONG_USER = "nightly.evaluation.service@research.example.com"
PASSWORD = "seven russets in a row"


def named_routes(patterns, namespace=""):
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            inner = f"{pattern.namespace}:" if pattern.namespace else namespace
            yield from named_routes(pattern.url_patterns, inner)
        elif pattern.name:
            yield namespace + pattern.name, pattern.pattern.regex.groupindex


def fill():
    """Returns the values of the routes' parameters."""
    from hosting.accounts.models import ApiKey, Membership, Team, User
    from hosting.accounts.passwords import link_tokens
    from hosting.catalog.models import FormerTarget, ServedModel
    from hosting.records.closing import Outcome, close_records
    from hosting.records.models import Excerpt, ParserFailure, Refusal, Request

    limits = {
        "token_budget": 25_000_000,
        "requests_per_minute": 600,
        "allowed_models": [LONG_MODEL, "scripted"],
    }
    owner = User.objects.create_superuser("owner", password=PASSWORD)
    user = User.objects.create_user(LONG_USER, **limits)
    team = Team.objects.create(name="developer-productivity", **limits)
    for member in (owner, user):
        key, _ = ApiKey.issue(member, "The laptop in the meeting room upstairs")
        ApiKey.objects.filter(pk=key.pk).update(expires_at=timezone.now() + timedelta(days=400), **limits)
        Membership.objects.create(team=team, user=member, **limits)
    ServedModel.objects.create(name=LONG_MODEL, source=f"/Volumes/models/{LONG_MODEL}").aliases.create(
        name="gpt-4o"
    )
    ServedModel.objects.get(name="scripted").aliases.create(name="claude-sonnet-4-5-*")
    FormerTarget.objects.create(alias="claude-sonnet-4-5-*", model=LONG_MODEL)

    error = {"error_code": "context_length_exceeded", "error_message": "The prompt does not fit. " * 5}
    figures = {"prompt_tokens": 131_072, "completion_tokens": 16_384, "first_token_ms": 95_000}
    for number, (status, fields) in enumerate(
        [("failed", error), ("completed", {"finish_reason": "tool_calls"})]
    ):
        place = {"user": user, "key": key, "model": LONG_MODEL, "worker": "studio-by-the-window.local"}
        request = Request.objects.create(id=f"chatcmpl-{number:024}", **place | figures | fields)
        request.status, request.duration_ms, request.parser_failure_count = status, 119_000, 1
        failure = ParserFailure(
            request=request, model=LONG_MODEL, format="hermes", kind="repaired", position=9
        )
        outcome = Outcome(request)
        outcome.failures.append(failure)
        outcome.excerpts.append(
            Excerpt(failure=failure, output="A line.\n" * 80, delivered={"content": "A line."})
        )
        close_records([outcome])
    refusal = {"status": 429, "code": "rate_limit_exceeded", "message": "Try again when one ends. " * 5}
    Refusal.objects.create(id="req_" + "0" * 24, user=user, route="POST /v1/messages/count_tokens", **refusal)

    invitation = {
        "uidb64": urlsafe_base64_encode(b"%d" % user.pk),
        "token": link_tokens.issue(user),
    }
    return invitation | {"key_id": key.pk, "team_id": team.pk, "member_id": user.pk, "app_label": "records"}


def row_of(model):
    if row := model.objects.first():
        return row
    plain = {
        "DateTimeField": timezone.now(),
        "CharField": "specimen",
        "TextField": "specimen",
        "JSONField": {},
    }
    values = {
        field.name: row_of(field.related_model)
        if field.is_relation
        else plain.get(field.get_internal_type(), 1)
        for field in model._meta.fields
        if not (field.blank or field.null or field.has_default())
    }
    return model.objects.create(**values)


def addresses(known):
    patterns = get_resolver().url_patterns  # Loading them fills the admin's registry.
    models = {
        f"admin:{model._meta.app_label}_{model._meta.model_name}_": model for model in admin.site._registry
    }
    for name, parameters in named_routes(patterns):
        model = next((model for prefix, model in models.items() if name.startswith(prefix)), None)
        own = {"object_id": row_of(model).pk} if model else {}
        yield name, reverse(name, kwargs={each: (known | own).get(each, 1) for each in parameters})


if __name__ == "__main__":
    django.setup()
    print(json.dumps(dict(addresses(fill()))))
