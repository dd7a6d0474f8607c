"""A model's columns: where its files are, how to load it, and the defaults for its requests."""

from typing import Any, cast, get_args

import msgspec
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from hosting.catalog.models.fallbacks import FALLBACK_CAUSES, FALLBACK_WAIT
from hosting.catalog.models.names import NAME_LENGTH, validate_name
from hosting.catalog.plan import Plan
from hosting.catalog.prices import Prices
from hosting.core.money import money_field
from inference import checkpoints, kinds
from inference.jobs import PLAIN_FORMAT, ModelSpec, Split
from toolcalls import FORMATS

MAX_REPLICAS = 1000
KIND_CHOICES = [(kind, kind) for kind in kinds.KINDS]


def tool_formats() -> list[tuple[str, str]]:
    return [(name, name) for name in (*sorted(FORMATS), PLAIN_FORMAT)]


def _optional_text(label: str | None = None, **options: Any) -> "models.CharField[str, str]":
    return models.CharField(label, blank=True, db_default="", default="", **options)


class ModelColumns(models.Model):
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

    class Meta:
        abstract = True

    @property
    def generates(self) -> bool:
        """Whether it can be asked for a reply, as far as is known."""
        return self.kind not in kinds.SINGLE_PURPOSE_KINDS

    @property
    def fallback_causes(self) -> list[str]:
        return self.fallback_on or [FALLBACK_CAUSES[0]]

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

    def may_be_on(self, host: str) -> bool:
        return not self.workers or host in self.workers

    def _at_commit(self, source: str) -> str:
        return checkpoints.at_commit(source, self.commits.get(source))
