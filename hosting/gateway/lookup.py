"""Finds the model that a client names."""

from typing import NamedTuple

from hosting.accounts.callers import Caller
from hosting.catalog.aliases import may_use_alias, side_of
from hosting.catalog.models import NAME_LENGTH, ServedModel
from hosting.core.errors import ApiError, quoted
from hosting.core.sql import Table, fetch
from inference.jobs import Chat, Input, RawPrompt, Rerank

OPENING_LENGTH = 1024  # Of a raw prompt, which has no messages to tell its opening by.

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


class Found(NamedTuple):
    model: ServedModel  # As it is served.
    alias: str  # The one that led to it, if any.
    drained_workers: frozenset[str]


def find_model(name: str, caller: Caller, given: Input | None = None) -> Found:
    """By its name, or else by an alias, or else by the longest alias that ends in * and matches.

    The request's input chooses among an alias's models. Without one, it is the model with the most weight.
    A model that the caller may not use looks like one that does not exist.
    """
    # The database may refuse other text, such as a NUL.
    rows = fetch(_QUERY, [name] * 3) if name.isprintable() and 0 < len(name) <= NAME_LENGTH else []
    drained = frozenset(row[-1] for row in rows if row[-1] is not None)
    by_alias: dict[str, dict[str, tuple[ServedModel, int]]] = {}
    for row in (each for each in rows if each[-1] == rows[0][-1]):
        model, (alias, weight) = _MODELS.take(list(row)), row[-3:-1]
        assert model
        by_alias.setdefault("" if model.name == name else alias, {})[model.name] = model, weight
    if "" in by_alias:
        if caller.may_use(name):
            return Found(by_alias[""][name][0].served, "", drained)
    elif by_alias:
        alias = name if name in by_alias else max(by_alias, key=len)
        targets = {each: weight for each, (_, weight) in sorted(by_alias[alias].items())}
        if may_use_alias(caller, alias, targets):
            is_shared = given is not None and len(targets) > 1
            side = (
                side_of(_opening(caller, given), targets)
                if is_shared
                else max(targets, key=targets.__getitem__)
            )
            return Found(by_alias[alias][side][0].served, alias, drained)
    message = (
        f"The model {quoted(name)} does not exist, or you may not use it. "
        "`GET /v1/models` lists those that you may, and an admin can add more."
    )
    raise ApiError(404, "model_not_found", message, "model")


def text_models(caller: Caller) -> list[str]:
    """The names of those that the caller may ask for a reply."""
    names = (model.name for model in ServedModel.objects.all() if model.served.generates)
    return list(filter(caller.may_use, names))


def _opening(caller: Caller, given: Input | None) -> bytes:
    """The same for every turn of one conversation. A system prompt may tell the time, so it is left out."""
    opening: object = None
    if isinstance(given, Chat):
        opening = next((each.content for each in given.messages if each.role == "user"), None)
    elif isinstance(given, RawPrompt):
        opening = given.prompt[:OPENING_LENGTH]
    elif isinstance(given, Rerank):
        opening = given.query
    return ascii((caller.scope, opening)).encode()
