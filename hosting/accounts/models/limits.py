"""The limits that users, teams, memberships and keys all have."""

from collections.abc import Collection
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models

from hosting.core.editing import field_of
from hosting.core.errors import quoted
from hosting.core.money import money_field, rounded
from hosting.core.rows import is_changed, saved_value

LIMIT_FIELDS = (
    "allowed_models",
    "requests_per_minute",
    "concurrent_requests",
    "token_budget",
    "cost_budget",
    "budget_period",
)
LONGEST_MONTH = 31


class Limited(models.Model):
    class Period(models.TextChoices):
        DAY = "day"
        MONTH = "month"

    # Like every limit, it is lifted by None. An empty list allows no model.
    allowed_models = models.JSONField(null=True, blank=True)
    requests_per_minute = models.PositiveIntegerField(null=True, blank=True)
    concurrent_requests = models.PositiveIntegerField(null=True, blank=True)
    token_budget = models.PositiveBigIntegerField(
        null=True, blank=True, help_text="Prompt and completion tokens in each budget period."
    )
    cost_budget = money_field("What its requests may cost in each budget period, at the models' prices.")
    budget_period = models.CharField(max_length=5, choices=Period, default=Period.MONTH)

    # Fields of this edit that are not judged against other rows, since it restores what once stood.
    unchecked: Collection[str] = ()

    class Meta:
        abstract = True

    def clean_fields(self, exclude: Collection[str] | None = None) -> None:
        super().clean_fields(exclude)
        if "allowed_models" in (*(exclude or ()), *self.unchecked) or not self.allowed_models:
            return
        registered = apps.get_model("catalog", "ServedModel").objects.values_list("name", flat=True)
        known = {*registered, *(saved_value(self, "allowed_models") or ())}
        if unknown := [name for name in self.allowed_models if name not in known]:
            message = f"There is no model {quoted(unknown[0])}. Give a registered model's name, not an alias."
            raise ValidationError({"allowed_models": message})

    @property
    def charged(self) -> dict[str, int]:
        """The columns that mark the records and the usage which count against these limits."""
        raise NotImplementedError

    @property
    def in_a_sentence(self) -> str:
        """What it is to a request that it limits. It names no person, who may be erased."""
        roles = {"user": "the user", "apikey": "the key", "membership": "the user's share of the team"}
        return roles.get(str(self._meta.model_name)) or f"the team {self}"

    @property
    def charged_sql(self) -> str:
        """`charged` as a condition."""
        return " AND ".join(f"{column} = {value:d}" for column, value in self.charged.items())

    @property
    def has_limits(self) -> bool:
        return self.has_budget or (self.requests_per_minute, self.concurrent_requests) != (None, None)

    @property
    def has_budget(self) -> bool:
        return (self.token_budget, self.cost_budget) != (None, None)

    @property
    def is_restricted(self) -> bool:
        """Whether it limits anything at all. `has_limits` is only about what admission counts."""
        fields = (name for name in LIMIT_FIELDS if name != "budget_period")
        return any(getattr(self, name) != field_of(type(self), name).get_default() for name in fields)

    @property
    def zero_limit(self) -> str | None:
        """A limit of 0 blocks every request, and waiting does not help. This names it, if there is one."""
        limits = {
            "tokens": self.token_budget,
            "cost": self.cost_budget,
            "requests a minute": self.requests_per_minute,
            "concurrent requests": self.concurrent_requests,
        }
        return next((unit for unit, limit in limits.items() if limit == 0), None)

    def allows_model(self, name: str) -> bool:
        return self.allowed_models is None or name in self.allowed_models

    @property
    def allowed_models_in_words(self) -> str:
        if self.allowed_models is None:
            return "every model"
        return f"only {', '.join(self.allowed_models)}" if self.allowed_models else "no model"

    def excesses(self, team: "Limited") -> dict[str, str]:
        """The limits that the team's own make a false promise, each with a message."""
        days = LONGEST_MONTH if (self.budget_period, team.budget_period) == ("month", "day") else 1
        ceilings = {
            "requests_per_minute": team.requests_per_minute,
            "concurrent_requests": team.concurrent_requests,
            "token_budget": team.token_budget and team.token_budget * days,
            "cost_budget": team.cost_budget and rounded(team.cost_budget * days),
        }
        errors = {
            field: f"The limits of the team {team} allow at most {most}. Give that or less, or none."
            for field, most in ceilings.items()
            if most is not None and (getattr(self, field) or 0) > most
        }
        if not all(map(team.allows_model, self.allowed_models or ())):
            errors["allowed_models"] = f"The team {team} may use {team.allowed_models_in_words}."
        return errors

    def check_within(self, team: "Limited") -> None:
        """Refuses a new excess. Older ones may stand."""

        def is_new(field: str) -> bool:
            if field != "allowed_models":
                return is_changed(self, field)
            added = set(self.allowed_models or ()).difference(saved_value(self, field) or ())
            return not all(map(team.allows_model, added))

        if errors := {
            f: text for f, text in self.excesses(team).items() if f not in self.unchecked and is_new(f)
        }:
            raise ValidationError(errors)


def rename_allowed_model(old: str, new: str) -> None:
    """For every kind of row that names models so, workers included."""
    kinds: list[Any] = apps.get_models()
    for kind in kinds:
        if hasattr(kind, "allowed_models"):
            for holder in kind._default_manager.filter(allowed_models__isnull=False):
                if old in (names := holder.allowed_models or []):
                    holder.allowed_models = [new if name == old else name for name in names]
                    holder.save(update_fields=["allowed_models"])
