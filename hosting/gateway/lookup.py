"""Finds the model that a client names."""

from collections.abc import Sequence, Set
from typing import NamedTuple, cast

from hosting.accounts.callers import MAX_HOPS, Caller
from hosting.catalog.aliases import Targets, may_use_alias, side_of
from hosting.catalog.models import NAME_LENGTH, ServedModel
from hosting.core.errors import ApiError, quoted
from hosting.core.sql import Table, fetch
from hosting.gateway.conversations import Conversation

_MODELS = Table(ServedModel, "m")
# There is a row for each drained worker. So a drain holds from the next request on, with no query of its own.
_QUERY = f"""
    SELECT {_MODELS.columns}, a.name, a.weight, w.name
    FROM catalog_servedmodel AS m
    LEFT JOIN catalog_alias AS a ON a.model_id = m.id
        AND a.name IN (%s, SUBSTR(%s, 1, LENGTH(a.name) - 1) || '*')
    LEFT JOIN workers_worker AS w ON w.drained_at IS NOT NULL
    WHERE m.name = %s OR a.name IS NOT NULL
"""
_BY_NAMES = f"SELECT {_MODELS.columns} FROM catalog_servedmodel AS m WHERE m.name IN ({{}})"


class Found(NamedTuple):
    model: ServedModel  # As it is served.
    drained_workers: frozenset[str]
    alias: str = ""  # The one that led to it.


def find_model(
    name: str, caller: Caller, conversation: Conversation | None = None, flex: bool = False
) -> Found:
    """By its name, or else by an alias, or else by the longest alias that ends in * and matches.

    The conversation chooses among an alias's models. Without one, it is the model with the most weight.
    A model that the caller may not use looks like one that does not exist. Flex work reaches an outside model
    only by that model's own name.
    """
    # The database may refuse other text, such as a NUL.
    rows = fetch(_QUERY, [name] * 3) if name.isprintable() and 0 < len(name) <= NAME_LENGTH else []
    drained = frozenset(row[-1] for row in rows if row[-1] is not None)
    models: dict[str, ServedModel] = {}
    aliases: dict[str, Targets] = {}
    for row in (each for each in rows if each[-1] == rows[0][-1]):
        model, (alias, weight) = cast(ServedModel, _MODELS.take(list(row))), row[-3:-1]
        models[model.name] = model
        aliases.setdefault(alias, {})[model.name] = weight
    cause = "No model or alias has this name."
    if name in models:
        if may_use_model(caller, models[name]):
            return Found(models[name].for_requests, drained)
        cause = _why_barred(caller, [models[name]])
    elif aliases:
        alias = name if name in aliases else max(aliases, key=len)
        outside = {model.name for model in models.values() if model.upstream}
        targets = reachable(aliases[alias], outside, caller)
        if targets and may_use_alias(caller, alias, aliases[alias]):
            if flex and not (targets := _without(targets, outside)):
                message = (
                    f"{quoted(name)} leads to an outside model, which flex work and batches reach only by "
                    "its own name. Name that model, or a local one."
                )
                raise ApiError(403, "permission_denied", message, "model")
            return Found(models[_choose(alias, targets, conversation)].for_requests, drained, alias)
        cause = _why_barred(caller, [models[each] for each in aliases[alias]], alias)
    message = (
        f"The model {quoted(name)} does not exist, or you may not use it. "
        "`GET /v1/models` lists those that you may, and an admin can add more."
    )
    raise ApiError(404, "model_not_found", message, "model", cause=cause)


def text_models(caller: Caller) -> list[str]:
    """The names of those that the caller may ask for a reply."""
    models = ServedModel.objects.all()
    return [model.name for model in models if model.served.generates and may_use_model(caller, model)]


def may_use_model(caller: Caller, model: ServedModel) -> bool:
    return caller.may_use(model.name) and not (model.upstream and caller.is_local_only)


def reachable(targets: Targets, outside: Set[str], caller: Caller) -> Targets:
    """Those of an alias's models that it may lead this caller to. `outside` names the outside models."""
    return _without(targets, outside) if outside & targets.keys() and caller.is_local_only else targets


def find_fallbacks(first: ServedModel, caller: Caller, *, flex: bool) -> list[ServedModel]:
    """Its fallbacks that the caller may use, and theirs in turn, each once. With none, there is no query."""
    found, seen, listing = [], {first.name}, [first]
    while names := sorted({name for model in listing for name in model.fallbacks} - seen):
        seen.update(names)
        rows = fetch(_BY_NAMES.format(", ".join(["%s"] * len(names))), names)
        models = (cast(ServedModel, _MODELS.take(list(row))).for_requests for row in rows)
        listing = [x for x in models if not (flex and x.upstream) and may_use_model(caller, x)]
        found += listing
    return found


def _why_barred(caller: Caller, models: Sequence[ServedModel], alias: str = "") -> str:
    """Whose limits keep the caller from each of these models."""
    sentences = []
    for model in models:
        names = {model.name, alias} - {""}
        lacking = [x.in_a_sentence for x in caller.limit_holders if not any(map(x.allows_model, names))]
        if lacking:
            sentences.append(f"{model} is not among the allowed models of {', nor of '.join(lacking)}.")
        if caller.only_model not in (None, *names):
            sentences.append(f"The browser token is only for {caller.only_model}.")
        if model.upstream and caller.is_local_only:
            sentences.append(f"{model} is an outside model, and {_why_local(caller)}.")
    return " ".join(dict.fromkeys(sentences))


def _why_local(caller: Caller) -> str:
    if marked := [x.in_a_sentence for x in (caller.user, caller.key, caller.team) if x and x.local_only]:
        return f"{marked[0]} is local only"
    if caller.hops >= MAX_HOPS:
        return f"the request has come through {caller.hops} other Russets"
    return "another of the user's teams is local only"


def _without(targets: Targets, outside: Set[str]) -> Targets:
    return {model: weight for model, weight in targets.items() if model not in outside}


def _choose(alias: str, targets: Targets, conversation: Conversation | None) -> str:
    """One of the alias's models.

    A later turn stays with the model of the turn before, whose cache holds it, for as long as that model has
    any weight. So a change of weights moves only new conversations, and taking all weight away moves all.
    """
    if conversation is None or len(targets) == 1:
        return max(sorted(targets), key=targets.__getitem__)
    last = conversation.last_model_under(alias)
    return last if last and targets.get(last) else side_of(conversation.opening, targets)
