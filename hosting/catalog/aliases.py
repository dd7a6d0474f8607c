"""Aliases as a whole: which models share each one's requests, and who may use it.

An alias is one row for each of its models. Whoever may use the alias itself, one of its models, or a model
that it has named before, may use it. So moving an alias locks nobody out.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from hosting.accounts.callers import Caller
from hosting.accounts.models import Limited
from hosting.catalog.models import MAX_WEIGHT, Alias, FormerTarget, ServedModel
from hosting.core.editing import Values, check_names, typed
from hosting.core.errors import quoted
from hosting.core.rows import lock_edits

Targets = dict[str, int]  # Each model's weight, by its name.


def all_aliases() -> dict[str, Targets]:
    aliases: dict[str, Targets] = {}
    rows = Alias.objects.order_by("name", "-weight", "model__name")
    for name, model, weight in rows.values_list("name", "model__name", "weight"):
        aliases.setdefault(name, {})[model] = weight
    return aliases


def former_targets(name: str) -> list[str]:
    return list(FormerTarget.objects.filter(alias=name).order_by("model").values_list("model", flat=True))


def shares(targets: Targets) -> dict[str, float]:
    """From 0 to 1. If the only models that had weight have been removed, the others share alike."""
    total = sum(targets.values())
    return {model: weight / total if total else 1 / len(targets) for model, weight in targets.items()}


def targets_in_words(targets: Targets) -> str:
    parts = [f"{model} ({100 * share:.3g}%)" for model, share in shares(targets).items()]
    return ", ".join(parts if len(parts) > 1 else targets)


def may_use_alias(caller: Caller, alias: str, models: Iterable[str]) -> bool:
    """It queries only for a caller who may use none of these models."""

    def may_use(model: str) -> bool:
        is_allowed = all(
            each.allows_model(model) or each.allows_model(alias) for each in caller.limit_holders
        )
        return is_allowed and caller.only_model in (None, model, alias)

    return any(map(may_use, models)) or any(map(may_use, former_targets(alias)))


def allow_some_model(holders: Iterable[Limited], *, local_only: bool = False) -> bool:
    """Whether any model or alias passes all of their lists at once. Without a limit there is no query."""
    lists = [set(each.allowed_models) for each in holders if each.allowed_models is not None]
    if not (lists or local_only):
        return True
    models = ServedModel.local() if local_only else ServedModel.objects.all()
    aliases = Alias.objects.filter(model__in=models).values("name")
    ways = chain(
        models.values_list("name"),
        Alias.objects.filter(name__in=aliases).values_list("name", "model__name"),
        FormerTarget.objects.filter(alias__in=aliases).values_list("alias", "model"),
    )
    return any(not any(allowed.isdisjoint(names) for allowed in lists) for names in ways)


def side_of(conversation: bytes, targets: Targets) -> str:
    """The model for a conversation, which every gateway works out alike.

    Each model draws a time from the conversation, sooner for more weight, and the earliest wins. So when one
    model's weight is raised, conversations move only to it, and no more of them than its new share needs.
    """

    def draw(model: str, share: float) -> float:
        digest = hashlib.blake2b(conversation + model.encode(), digest_size=6).digest()
        return -math.log((int.from_bytes(digest) + 0.5) / 2**48) / share if share else math.inf

    return min(shares(targets).items(), key=lambda pair: draw(*pair))[0]


def parse_targets(text: str) -> Targets:
    """From words such as `old=90, new=10`. A model without a weight has 100."""
    targets = {}
    for word in re.sub(r"\s*=\s*", "=", text).replace(",", " ").split():
        model, has_weight, weight = word.removesuffix("%").partition("=")
        if model in targets or (has_weight and not re.fullmatch(r"[0-9]{1,9}", weight)):
            message = f"Cannot read {quoted(word)}. Name each model once, with a whole number: old=90 new=10."
            raise ValidationError({"targets": message})
        targets[model] = int(weight or 100)
    return targets


def edit_alias(name: str, values: Values) -> None:
    check_names(values, ("targets", "forget"))
    forget = typed("forget", values.get("forget", False), bool)
    set_targets(name, typed("targets", values.get("targets"), dict), forget=forget)


@transaction.atomic
def set_targets(name: str, targets: Mapping[str, Any], *, forget: bool = False) -> None:
    """Makes the alias, or moves it. With `forget`, the models that it had before no longer give access."""
    lock_edits()
    Alias(name=name).clean_fields(exclude=["model"])
    rows = {row.model.name: row for row in Alias.objects.filter(name=name).select_related("model")}
    if not rows:
        Alias(name=name).clean()
    models = _checked_models(targets)
    for gone in rows.keys() - targets.keys():
        rows[gone].delete()
    for model, weight in models.items():
        row = rows.get(model.name) or Alias(name=name, model=model)
        if not row.pk or row.weight != weight:
            row.weight = weight
            row.save()
    formers = FormerTarget.objects.filter(alias=name)
    (formers if forget else formers.filter(model__in=targets)).delete()


@transaction.atomic
def remove_alias(name: str) -> None:
    """For good: another alias of this name inherits none of its users."""
    Alias.objects.filter(name=name).delete()
    FormerTarget.objects.filter(alias=name).delete()


def _checked_models(targets: Mapping[str, Any]) -> dict[ServedModel, int]:
    registered = {model.name: model for model in ServedModel.objects.all()}
    models = {}
    for name, weight in targets.items():
        if name not in registered:
            raise _refusal(f"There is no model {quoted(name)}. Give a registered model's name, not an alias.")
        models[registered[name]] = typed("targets", weight, int)
    if not all(0 <= weight <= MAX_WEIGHT for weight in models.values()):
        raise _refusal(f"A weight is a whole number from 0 to {MAX_WEIGHT:,}.")
    if not any(models.values()):
        raise _refusal("Give at least one model a weight above 0.")
    kinds = {"text" if model.generates else model.kind for model in models if model.kind}
    if len(models) > 1 and "embedding" in kinds:
        raise _refusal("Two models' vectors cannot be compared, so an embedding model cannot share an alias.")
    if len(kinds) > 1:
        raise _refusal("A reranker or a speech model cannot share an alias with a model of another kind.")
    return models


def _refusal(message: str) -> ValidationError:
    return ValidationError({"targets": message})
