"""A registered model: where its files are, how to load it, and the defaults for its requests.

Its rules are in the modules beside this one. `full_clean` and `save` apply them, so that pages, commands and
programs all share them.
"""

import copy
from collections.abc import Collection
from contextlib import suppress
from typing import Any, cast, get_args

import msgspec
from django.apps import apps
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models, transaction
from msgspec.structs import replace

from hosting.accounts.models import rename_allowed_model
from hosting.catalog.models.aliases import Alias, FormerTarget
from hosting.catalog.models.changes import begin_change
from hosting.catalog.models.fallbacks import FALLBACK_CAUSES, FALLBACK_WAIT, fallback_errors, replace_fallback
from hosting.catalog.models.names import NAME_LENGTH, validate_name
from hosting.catalog.models.outside import LOCAL_FIELDS, leaves_host, outside_errors
from hosting.catalog.models.sources import detect_kind, leaves_repository, resolve_sources
from hosting.catalog.models.workers import check_split, placement_errors
from hosting.catalog.plan import Plan
from hosting.catalog.prices import Prices
from hosting.core.editing import defaults_of
from hosting.core.environment import fleet_settings
from hosting.core.money import money_field
from hosting.core.rows import is_changed, lock_edits, saved_value
from inference import checkpoints, kinds
from inference.jobs import PLAIN_FORMAT, ModelSpec, Split
from inference.traits import Traits, read_traits
from toolcalls import FORMATS

MAX_REPLICAS = 1000
KIND_CHOICES = [(kind, kind) for kind in kinds.KINDS]


def tool_formats() -> list[tuple[str, str]]:
    return [(name, name) for name in (*sorted(FORMATS), PLAIN_FORMAT)]


def _optional_text(label: str | None = None, **options: Any) -> "models.CharField[str, str]":
    return models.CharField(label, blank=True, db_default="", default="", **options)


class ServedModel(models.Model):
    name = models.CharField(
        max_length=NAME_LENGTH, unique=True, validators=[validate_name], help_text="What clients ask for."
    )
    source = models.CharField(
        max_length=1000,
        help_text="A Hugging Face id, with @REVISION if you like, or a folder on the machine that runs it.",
    )
    # Commands, files and the admin API call it `kind`.
    stated_kind = _optional_text(
        "kind",
        max_length=20,
        choices=KIND_CHOICES,
        help_text="Leave empty if the files say it. Choose text to serve a vision model without pictures.",
    )
    pooling = _optional_text(
        max_length=20,
        choices=[(name, name) for name in kinds.POOLINGS],
        help_text="How an embedding model makes one vector of its tokens. Leave empty if the files say it.",
    )
    adapter = models.CharField(
        "LoRA adapter", max_length=1000, blank=True, help_text="A Hugging Face id or a folder."
    )
    draft = _optional_text(
        "draft model",
        max_length=1000,
        help_text="Guesses tokens ahead: a small model with the same vocabulary, or a trained drafter, as a "
        "Hugging Face id or a folder. Leave empty for any head that the checkpoint carries, or type off.",
    )
    chat_template = models.TextField(blank=True, help_text="Jinja, in place of the checkpoint's own.")
    tool_format = models.CharField(
        max_length=40, blank=True, choices=tool_formats, help_text="Leave empty to detect it."
    )
    context_limit = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(2)],
        help_text="Tokens, if fewer than the model's.",
    )
    kv_bits = models.PositiveSmallIntegerField(
        "KV bits",
        null=True,
        blank=True,
        choices=[(8, "8"), (4, "4")],
        help_text="Quantizes the KV cache, so that more context fits. 4 can make replies worse.",
    )
    trust_remote_code = models.BooleanField(
        default=False, help_text="Runs Python from the checkpoint, with the worker's rights."
    )
    pinned = models.BooleanField(default=False, help_text="Keep it loaded, on every worker that may run it.")
    workers = models.JSONField(
        default=list, blank=True, help_text="Where it may run. Choose none for anywhere."
    )
    split = _optional_text(
        max_length=20,
        choices=[(name, name) for name in get_args(Split)],
        help_text="The chosen workers serve it together, over links that are not encrypted. "
        "Leave empty if each can hold all of it.",
    )
    replicas = models.PositiveSmallIntegerField(
        default=0,
        db_default=0,
        blank=True,
        validators=[MaxValueValidator(MAX_REPLICAS)],
        help_text="How many copies stay loaded, in place of pinning. With 0 it loads on demand.",
    )

    upstream = _optional_text(
        max_length=1000,
        help_text="For an outside model: the address of an OpenAI-compatible service, ending in /v1. "
        "The source is then the model's name there, and requests to it leave Russet.",
    )
    key_env = _optional_text(
        "key variable",
        max_length=200,
        help_text="The name of the gateway's environment variable that holds that service's key.",
    )
    fallbacks = models.JSONField(
        default=list, blank=True, help_text="Models to try in its place, in order, with commas between them."
    )
    fallback_on = models.JSONField(
        default=list, blank=True, help_text="When to try them. With none, only when it is unavailable."
    )
    fallback_wait = models.FloatField(
        default=FALLBACK_WAIT,
        db_default=FALLBACK_WAIT,
        blank=True,
        validators=[MinValueValidator(0), MaxValueValidator(120)],
        help_text="Seconds that a request waits before the model counts as busy.",
    )

    # For requests that do not say. When empty here too, the checkpoint decides.
    temperature = models.FloatField(
        null=True, blank=True, validators=[MinValueValidator(0), MaxValueValidator(2)]
    )
    top_p = models.FloatField(null=True, blank=True, validators=[MinValueValidator(0), MaxValueValidator(1)])
    top_k = models.PositiveIntegerField(null=True, blank=True)
    min_p = models.FloatField(null=True, blank=True, validators=[MinValueValidator(0), MaxValueValidator(1)])
    max_tokens = models.PositiveIntegerField(null=True, blank=True, validators=[MinValueValidator(1)])

    prompt_price = money_field("Of a million prompt tokens. Leave empty if they are free.")
    cached_price = money_field(
        "Of a million prompt tokens that were cached. Leave empty for the prompt price."
    )
    completion_price = money_field("Of a million written tokens, reasoning included.")

    # What `serve --model` last gave, which tells a changed flag from an edit that the flag must not undo.
    flag_source = _optional_text(max_length=1000, editable=False)
    # What it is served as. Unless stated, it is empty until this machine has seen the files, or a host has.
    kind = _optional_text(max_length=20, choices=KIND_CHOICES, editable=False)
    # The `Traits` that a host last reported, for a gateway that cannot see the files.
    reported = models.JSONField(null=True, blank=True, editable=False)
    # An admin's latest request to load or unload it, which hosting/catalog/placement.py hands down. A load
    # names a host by its `instance`, so a host that restarts does not load it again. An unload names none.
    generation = models.BigIntegerField(db_default=0, default=0, editable=False)
    warm_on = models.CharField(max_length=40, null=True, blank=True, editable=False)  # noqa: DJ001
    commits = models.JSONField(default=dict, blank=True, editable=False)  # Of its hub sources, by source.
    edition = models.PositiveIntegerField(db_default=0, default=0, editable=False)  # Counts folders' updates.
    stored_plan = models.JSONField(default=dict, blank=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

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
            if (after.spec, after.upstream) == (before.spec, before.upstream):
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
    def generates(self) -> bool:
        """Whether it can be asked for a reply, as far as is known."""
        return self.kind not in kinds.SINGLE_PURPOSE_KINDS

    @property
    def fallback_causes(self) -> list[str]:
        return self.fallback_on or [FALLBACK_CAUSES[0]]

    @property
    def traits(self) -> Traits:
        reported, local = Traits(**self.reported or {}), Traits()
        with suppress(OSError, ValueError, TypeError):  # Its runner names the damaged file.
            # An encoder's limit is not in its config alone.
            if self.generates and not self.upstream and (folder := checkpoints.find_local(self.spec.source)):
                local = read_traits(folder, self.spec)
        context = local.context_length or reported.context_length
        reasons = local.reasons if reported.reasons is None else reported.reasons
        fills_gaps = local.fills_gaps if reported.fills_gaps is None else reported.fills_gaps
        context = min(filter(None, (context, self.context_limit)), default=None)
        return Traits(context, reasons, fills_gaps, reported.refuses_tools)

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(
            name=self.name,
            source=self._at_commit(self.source),
            trust_remote_code=self.trust_remote_code,
            tool_format=self.tool_format or None,
            adapter=self._at_commit(self.adapter) or None,
            # Browsers submit a text area with CRLF, which is not what the model was trained on.
            chat_template=self.chat_template.replace("\r\n", "\n") or None,
            context_limit=self.context_limit,
            kv_bits=self.kv_bits,
            draft=self._at_commit(self.draft) or None,
            kind=self.stated_kind or None,
            pooling=self.pooling or None,
            edition=self.edition,
            split=cast(Split, self.split) or None,
            group=tuple(self.workers) if self.split else (),
        )

    @property
    def prices(self) -> Prices:
        cached = self.prompt_price if self.cached_price is None else self.cached_price
        return Prices(self.prompt_price or 0, cached or 0, self.completion_price or 0)

    @property
    def commit(self) -> str:
        """Of its source. Empty for a folder, and until somebody has found it out."""
        return str(self.commits.get(self.source, ""))

    @property
    def plan(self) -> Plan:
        return msgspec.convert(self.stored_plan, Plan)

    @plan.setter
    def plan(self, plan: Plan) -> None:
        self.stored_plan = msgspec.to_builtins(plan)

    @property
    def served(self) -> "ServedModel":
        """The model as it was before an edit that has yet to prove itself."""
        if not (change := self.plan.change):
            return self
        old = copy.copy(self)
        vars(old).update(change.old)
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
        new.plan = Plan()
        return new

    @property
    def served_revision(self) -> str | None:
        """Of the only files that may answer for a model from a folder, if that has been settled."""
        plan = self.plan
        return plan.revision if plan.revision and plan.version == self.served.spec.version else None

    @property
    def change_note(self) -> str:
        """How its latest edit stands, unless that is being served."""
        if not (change := self.plan.change):
            return ""
        if change.error:
            return f"The new version cannot be served, so the old one stays. {change.error}"
        if self.plan.cannot_be_served:
            return "The old version cannot be served, so requests go to the new one as it loads."
        return "The old version serves until the new one has loaded and answered."

    def may_be_on(self, host: str) -> bool:
        return not self.workers or host in self.workers

    def is_kept_on(self, host: str) -> bool:
        """An embedded gateway can use no other's copy, so there each keeps one."""
        if self.replicas and fleet_settings.redis_url:
            return host in self.plan.copies and self.may_be_on(host)
        return bool(self.pinned or self.replicas) and self.may_be_on(host)

    def _at_commit(self, source: str) -> str:
        commit = self.commits.get(source)
        return f"{checkpoints.split_revision(source)[0]}@{commit}" if commit else source
