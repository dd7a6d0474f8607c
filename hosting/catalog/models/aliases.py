"""The rows that aliases are made of. hosting/catalog/aliases.py treats each alias as a whole."""

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.signals import pre_delete
from django.dispatch import receiver

from hosting.catalog.models.names import NAME_LENGTH, validate_alias
from hosting.core.rows import is_changed, lock_edits

MAX_WEIGHT = 1_000_000


class Alias(models.Model):
    """Another name for a model. Several rows of one name share its requests, by their weights."""

    name = models.CharField(max_length=NAME_LENGTH, validators=[validate_alias])
    model = models.ForeignKey("catalog.ServedModel", models.CASCADE, related_name="aliases")
    weight = models.PositiveIntegerField(default=100, db_default=100)

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "aliases"
        constraints = [models.UniqueConstraint(fields=["name", "model"], name="one_alias_row")]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if not is_changed(self, "name"):
            return
        own_model = getattr(self, "model", None)  # Which may not be saved yet.
        namesakes = apps.get_model("catalog", "ServedModel").objects.filter(name=self.name)
        if (own_model and own_model.name == self.name) or namesakes.exists():
            raise ValidationError({"name": "A model has this name. Choose another."})
        lock_edits()
        if other := Alias.objects.filter(name=self.name).first():
            cure = "To move or share it, use the Aliases page or `russet aliases set`."
            raise ValidationError({"name": f"This alias already exists, for {other.model}. {cure}"})


class FormerTarget(models.Model):
    """A model that an alias once named. Both are names, since an alias may be removed in order to move it."""

    alias = models.CharField(max_length=NAME_LENGTH, db_index=True)
    model = models.CharField(max_length=NAME_LENGTH)

    def __str__(self) -> str:
        return f"{self.alias}, once {self.model}"


@receiver(pre_delete, sender=Alias)
def _remember_target(instance: Alias, **_: object) -> None:
    former = {"alias": instance.name, "model": instance.model.name}
    if not FormerTarget.objects.filter(**former).exists():
        FormerTarget.objects.bulk_create([FormerTarget(**former)])  # Only forgetting it needs an audit entry.
