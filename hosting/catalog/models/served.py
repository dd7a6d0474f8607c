"""A registered model: how an edit of it is saved, and which version of it is served.

Its rules are in the modules beside this one. `full_clean` and `save` apply them, so that pages, commands and
programs all share them.
"""

import copy
from collections.abc import Collection
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models, transaction
from msgspec.structs import replace

from hosting.accounts.models import rename_allowed_model
from hosting.catalog.files import local_traits
from hosting.catalog.models.aliases import Alias, FormerTarget
from hosting.catalog.models.changes import begin_change
from hosting.catalog.models.columns import ModelColumns
from hosting.catalog.models.fallbacks import FALLBACK_WAIT, fallback_errors, replace_fallback
from hosting.catalog.models.outside import LOCAL_FIELDS, leaves_host, outside_errors
from hosting.catalog.models.sources import detect_kind, leaves_repository, resolve_sources
from hosting.catalog.models.workers import check_split, placement_errors
from hosting.core.editing import defaults_of
from hosting.core.environment import fleet_settings
from hosting.core.rows import is_changed, lock_edits, saved_value
from inference.traits import Traits


class ServedModel(ModelColumns):
    aliases: "models.Manager[Alias]"
    unchecked: Collection[str] = ()  # Fields of this edit that are not judged against other rows.
    _trusts_new_source = False

    class Meta:
        ordering = ["name"]
        verbose_name = "model"

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        with transaction.atomic():
            lock_edits()
            before = ServedModel.objects.filter(pk=self.pk).first()
            if before:
                self.stored_plan = before.stored_plan  # Gateways write it, and this copy may be old.
            super().save(*args, **kwargs)
            if not before:
                return
            after = ServedModel.objects.get(pk=self.pk)
            if (after.spec, after.upstream, after.workers) == (before.spec, before.upstream, before.workers):
                return
            if after.name != before.name:
                rename_allowed_model(before.name, after.name)
                replace_fallback(before.name, after.name)
                FormerTarget.objects.filter(model=before.name).update(model=after.name)
            begin_change(self, before, after)

    @transaction.atomic
    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        """Another model that later takes its name must not inherit its place among fallbacks."""
        lock_edits()
        replace_fallback(self.name)
        return super().delete(*args, **kwargs)

    @classmethod
    def local(cls) -> "models.QuerySet[ServedModel]":
        """Those that hosts run."""
        return cls.objects.filter(upstream="")

    def assign(self, **fields: Any) -> None:
        """Sets fields as an admin states them. What was said of one source does not pass to the next."""
        if "kind" in fields:
            fields["stated_kind"] = fields.pop("kind")
        upstream = fields.get("upstream", self.upstream)
        if upstream and not self.upstream:
            fields = defaults_of(ServedModel, LOCAL_FIELDS) | fields
        if leaves_host(self.upstream, upstream):  # One provider's key must not reach another by oversight.
            fields = {"key_env": ""} | fields
        if not upstream and "source" in fields and leaves_repository(self.source, fields["source"]):
            fields = {"stated_kind": "", "pooling": ""} | fields
        for field, value in fields.items():
            setattr(self, field, value)
        self._trusts_new_source = bool(fields.get("trust_remote_code"))

    def clean(self) -> None:
        lock_edits()
        errors = {}
        if is_changed(self, "name") and self.has_answered:
            errors["name"] = (
                "Clients and records rely on the name of a model that has answered. Add an alias."
            )
        if is_changed(self, "name") and Alias.objects.filter(name=self.name).exists():
            errors["name"] = "An alias has this name. Remove it, or choose another name."
        self.replicas, self.workers = self.replicas or 0, self.workers or []
        self.fallback_wait = FALLBACK_WAIT if self.fallback_wait is None else self.fallback_wait
        errors |= outside_errors(self)
        if self.upstream:
            self.kind, self.reported, self.commits = self.stated_kind, None, {}
        else:
            self._clean_local(errors)
        if errors := errors | fallback_errors(self):
            raise ValidationError(errors)

    def _clean_local(self, errors: dict[str, str]) -> None:
        commits, source_errors = resolve_sources(self)
        if errors := errors | source_errors | placement_errors(self):
            raise ValidationError(errors)
        self.commits = commits
        detect_kind(self)
        check_split(self)
        if saved_value(self, "trust_remote_code") and is_changed(self, "source"):
            self.trust_remote_code = self._trusts_new_source  # It was given to other code.

    @property
    def has_answered(self) -> bool:
        usage = apps.get_model("records", "Usage").objects
        return bool(self.pk and usage.filter(model=saved_value(self, "name"), prompt_tokens__gt=0).exists())

    @property
    def has_worked(self) -> bool:
        """Its plan and its usage both learn of its first reply a moment after the client does."""
        running = apps.get_model("records", "Request").objects.filter(status="running", model=self.name)
        return bool(self.plan.change or self.plan.has_loaded or running.exists() or self.has_answered)

    @property
    def traits(self) -> Traits:
        reported = Traits(**self.reported or {})
        # An encoder's limit is not in its config alone.
        local = local_traits(self.spec) if self.generates and not self.upstream else Traits()
        context = local.context_length or reported.context_length
        reasons = local.reasons if reported.reasons is None else reported.reasons
        fills_gaps = local.fills_gaps if reported.fills_gaps is None else reported.fills_gaps
        context = min(filter(None, (context, self.context_limit)), default=None)
        return Traits(context, reasons, fills_gaps, reported.refuses_tools)

    @property
    def served(self) -> "ServedModel":
        """The model as it was before an edit that has yet to prove itself."""
        if not (change := self.plan.change):
            return self
        old = copy.copy(self)
        vars(old).update(change.old)
        old.replicas = min(self.replicas, len(old.workers) or self.replicas)
        old.plan = replace(self.plan, change=None)
        return old

    @property
    def for_requests(self) -> "ServedModel":
        """As it is served, unless no host can do that. Requests then wait for the edit's version to load.

        The old version is still kept, so that it serves again if it comes back and the new one fails.
        """
        plan = self.plan
        if not plan.change:
            return self
        if plan.change.error or not plan.cannot_be_served:
            return self.served
        new = copy.copy(self)
        new.plan = replace(plan, change=None)
        return new

    @property
    def served_revision(self) -> str | None:
        """Of the only files that may answer for a model from a folder, if that has been settled."""
        plan = self.plan
        return plan.revision if plan.revision and plan.version == self.served.spec.version else None

    @property
    def is_moving(self) -> bool:
        """Whether the edit that is not served yet changes nothing but its workers."""
        return bool(self.plan.change) and self.spec == self.served.spec

    @property
    def origin(self) -> str:
        """Follows "served"."""
        return f"from {self.spec.source}" + (f", on {', '.join(self.workers)}" if self.workers else "")

    @property
    def change_note(self) -> str:
        """How its latest edit stands, unless that is being served."""
        if not (change := self.plan.change):
            return ""
        if self.is_moving:
            if change.error:
                return f"It cannot move to {', '.join(self.workers)}, so it stays where it is. {change.error}"
            return f"It stays where it is until {' or '.join(self.workers)} has loaded it."
        if change.error:
            return f"The new version cannot be served, so the old one stays. {change.error}"
        if self.plan.cannot_be_served:
            return "The old version cannot be served, so requests go to the new one as it loads."
        return "The old version serves until the new one has loaded and answered."

    def is_kept_on(self, host: str) -> bool:
        """An embedded gateway can use no other's copy, so there each keeps one."""
        if self.replicas and fleet_settings.redis_url:
            return host in self.plan.copies and self.may_be_on(host)
        return bool(self.pinned or self.replicas) and self.may_be_on(host)
