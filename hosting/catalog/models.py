"""A registered model: where its files are, how to load it, and the defaults for its requests.

The rules are here, so that whatever calls `full_clean` and `save` shares them: pages, commands and programs.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models, transaction

from hosting.accounts.models import rename_allowed_model
from hosting.core.environment import fleet_settings
from hosting.core.rows import is_changed, lock_edits, saved_value
from inference import checkpoints, kinds
from inference.jobs import NO_DRAFT, PLAIN_FORMAT, ModelSpec
from inference.traits import Traits, read_traits
from toolcalls import FORMATS

NAME_LENGTH = 200
KIND_CHOICES = [(kind, kind) for kind in kinds.KINDS]
validate_name = RegexValidator(
    r"^\w[\w.:/@+-]*(?<!/)\Z",
    "Use letters, digits and . : / @ + - _, starting with a letter or digit and not ending with a slash.",
)


def tool_formats() -> list[tuple[str, str]]:
    return [(name, name) for name in (*sorted(FORMATS), PLAIN_FORMAT)]


def checked_source(source: str, fetch: Callable[[str], object] = checkpoints.fetch) -> str:
    source = checkpoints.normalise_source(source)
    # In a fleet the folder need only exist on some worker.
    if checkpoints.is_folder(source) and not fleet_settings.redis_url:
        fetch(source)
    return source


class ServedModel(models.Model):
    name = models.CharField(
        max_length=NAME_LENGTH, unique=True, validators=[validate_name], help_text="What clients ask for."
    )
    source = models.CharField(
        max_length=1000, help_text="A Hugging Face id, or a folder on the machine that runs the model."
    )
    # Commands, files and the admin API call it `kind`.
    stated_kind = models.CharField(
        "kind",
        max_length=20,
        blank=True,
        db_default="",
        default="",
        choices=KIND_CHOICES,
        help_text="Leave empty if the files say it. Choose text to serve a vision model without pictures.",
    )
    pooling = models.CharField(
        max_length=20,
        blank=True,
        db_default="",
        default="",
        choices=[(name, name) for name in kinds.POOLINGS],
        help_text="How an embedding model makes one vector of its tokens. Leave empty if the files say it.",
    )
    adapter = models.CharField(
        "LoRA adapter", max_length=1000, blank=True, help_text="A Hugging Face id or a folder."
    )
    draft = models.CharField(
        "draft model",
        max_length=1000,
        blank=True,
        db_default="",
        default="",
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
    pinned = models.BooleanField(default=False, help_text="Keep it loaded.")

    # For requests that do not say. When empty here too, the checkpoint decides.
    temperature = models.FloatField(
        null=True, blank=True, validators=[MinValueValidator(0), MaxValueValidator(2)]
    )
    top_p = models.FloatField(null=True, blank=True, validators=[MinValueValidator(0), MaxValueValidator(1)])
    top_k = models.PositiveIntegerField(null=True, blank=True)
    min_p = models.FloatField(null=True, blank=True, validators=[MinValueValidator(0), MaxValueValidator(1)])
    max_tokens = models.PositiveIntegerField(null=True, blank=True, validators=[MinValueValidator(1)])

    # What `serve --model` last gave, which tells a changed flag from an edit that the flag must not undo.
    flag_source = models.CharField(max_length=1000, blank=True, db_default="", default="", editable=False)
    # What it is served as. Unless stated, it is empty until this machine has seen the files, or a host has.
    kind = models.CharField(
        max_length=20, blank=True, db_default="", default="", choices=KIND_CHOICES, editable=False
    )
    # The `Traits` that a host last reported, for a gateway that cannot see the files.
    reported = models.JSONField(null=True, blank=True, editable=False)
    # An admin's latest request to load or unload it, which hosting/catalog/placement.py hands down. A load
    # names a host by its `instance`, so a host that restarts does not load it again. An unload names none.
    generation = models.BigIntegerField(db_default=0, default=0, editable=False)
    warm_on = models.CharField(max_length=40, null=True, blank=True, editable=False)  # noqa: DJ001
    created_at = models.DateTimeField(auto_now_add=True)

    aliases: "models.Manager[Alias]"
    _trusts_new_source = False

    class Meta:
        ordering = ["name"]
        verbose_name = "model"

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        with transaction.atomic():
            old_name = saved_value(self, "name")
            super().save(*args, **kwargs)
            if old_name and old_name != (name := saved_value(self, "name")):
                rename_allowed_model(old_name, name)

    def assign(self, **fields: Any) -> None:
        """Sets fields as an admin states them. What was said of one source does not pass to the next."""
        if "kind" in fields:
            fields["stated_kind"] = fields.pop("kind")
        with suppress(checkpoints.SourceError):  # `clean` reports it.
            if "source" in fields and checkpoints.normalise_source(fields["source"]) != self.source:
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
        for field in ("source", "adapter", "draft"):
            fetch = checkpoints.fetch_adapter if field == "adapter" else checkpoints.fetch_model
            try:
                source = getattr(self, field)
                if source and is_changed(self, field) and (field, source) != ("draft", NO_DRAFT):
                    setattr(self, field, checked_source(source, fetch))
            except checkpoints.SourceError as error:
                errors[field] = str(error)
        if errors:
            raise ValidationError(errors)
        self.detect_kind()
        if saved_value(self, "trust_remote_code") and is_changed(self, "source"):
            self.trust_remote_code = self._trusts_new_source  # It was given to other code.

    def detect_kind(self) -> None:
        """A fault in the files refuses only an edit of what they are, and never an edit of anything else."""
        if is_new := any(is_changed(self, field) for field in ("source", "stated_kind", "pooling")):
            self.kind, self.reported = self.stated_kind, None
        try:
            with suppress(OSError, ValueError):  # Its runner names the damaged file.
                if self.source and (folder := checkpoints.find_local(self.source)):
                    self.kind = kinds.kind_of(folder, self.spec)
                    kinds.check_servable(folder, self.spec, here=not fleet_settings.redis_url)
        except checkpoints.SourceError as error:
            if is_new:
                raise ValidationError({"source": str(error)}) from None

    @property
    def has_answered(self) -> bool:
        usage = apps.get_model("records", "Usage").objects
        return bool(self.pk and usage.filter(model=saved_value(self, "name"), prompt_tokens__gt=0).exists())

    @property
    def generates(self) -> bool:
        """Whether it can be asked for a reply, as far as is known."""
        return self.kind not in kinds.POOLING_KINDS

    @property
    def traits(self) -> Traits:
        reported, local = Traits(**self.reported or {}), Traits()
        with suppress(OSError, ValueError, TypeError):  # Its runner names the damaged file.
            # An encoder's limit is not in its config alone.
            if self.generates and (folder := checkpoints.find_local(self.source)):
                local = read_traits(folder, self.spec)
        context = local.context_length or reported.context_length
        reasons = local.reasons if reported.reasons is None else reported.reasons
        return Traits(min(filter(None, (context, self.context_limit)), default=None), reasons)

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(
            name=self.name,
            source=self.source,
            trust_remote_code=self.trust_remote_code,
            tool_format=self.tool_format or None,
            adapter=self.adapter or None,
            # Browsers submit a text area with CRLF, which is not what the model was trained on.
            chat_template=self.chat_template.replace("\r\n", "\n") or None,
            context_limit=self.context_limit,
            kv_bits=self.kv_bits,
            draft=self.draft or None,
            kind=self.stated_kind or None,
            pooling=self.pooling or None,
        )


class Alias(models.Model):
    """Another name for a model, for clients whose model name is fixed."""

    name = models.CharField(max_length=NAME_LENGTH, unique=True, validators=[validate_name])
    model = models.ForeignKey(ServedModel, models.CASCADE, related_name="aliases")

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "aliases"

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if not is_changed(self, "name"):
            return
        own_model = getattr(self, "model", None)  # Which may not be saved yet.
        if (own_model and own_model.name == self.name) or ServedModel.objects.filter(name=self.name).exists():
            raise ValidationError({"name": "A model has this name. Choose another."})
