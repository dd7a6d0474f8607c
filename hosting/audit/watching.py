"""What is logged without being asked for: edits of these models, passwords that are set, and sign-ins."""

from datetime import timedelta
from typing import Any

from auditlog.registry import auditlog
from django.contrib.auth import signals
from django.db.models import Model
from django.db.models.signals import post_save
from django.utils import timezone

from hosting.accounts.models import ApiKey, Membership, Team, User
from hosting.audit.models import Entry
from hosting.catalog.models import Alias, FormerTarget, ServedModel
from hosting.core.environment import gateway_settings
from hosting.records.retention import delete_in_batches
from hosting.records.signals import expiry_due

# A model's editable fields are logged, and these others. So a digest or a salt stays out unless it is named.
WATCHED: dict[type[Model], tuple[str, ...]] = {
    User: ("oidc_issuer", "oidc_subject"),
    Team: (),
    Membership: (),
    ApiKey: ("admin", "revoked_at"),
    ServedModel: ("commits", "edition"),
    Alias: (),
    FormerTarget: (),
}
UNLOGGED = {"id", "password", "last_login", "date_joined", "is_staff"}


def start() -> None:
    for model, others in WATCHED.items():
        editable = {field.name for field in model._meta.concrete_fields if field.editable}
        auditlog.register(model, include_fields=[*editable - UNLOGGED, *others])
    post_save.connect(_note_password, User)
    signals.user_logged_in.connect(_note_sign_in)
    signals.user_logged_out.connect(_note_sign_out)
    signals.user_login_failed.connect(_note_failure)
    expiry_due.connect(_expire)


def _note_password(instance: Any, **_: object) -> None:
    # Django's own mark of a new password. The hash also changes when a sign-in strengthens it.
    if instance._password is not None:
        Entry.objects.record("set_password", "user", instance)


def _note_sign_in(user: User, **_: object) -> None:
    Entry.objects.record("sign_in", "user", user, actor=user)


def _note_sign_out(user: User | None, **_: object) -> None:
    if user:
        Entry.objects.record("sign_out", "user", user)


def _note_failure(credentials: dict[str, Any], **_: object) -> None:
    """A name that is nobody's is left out, since people type passwords into its box."""
    user = User.named(credentials.get("username", ""))
    note = "The password was not accepted." if user else "There is no user of the name that was given."
    Entry.objects.record("sign_in_failed", "user", user or "", note=note)


def _expire(**_: object) -> None:
    if days := gateway_settings.audit_days:
        delete_in_batches(Entry.objects.filter(created_at__lt=timezone.now() - timedelta(days=days)))
