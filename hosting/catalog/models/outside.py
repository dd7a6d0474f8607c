"""The rules for an outside model's fields."""

from typing import TYPE_CHECKING

from hosting.core.editing import defaults_of
from inference.upstream.service import ServiceError, checked_url, checked_variable

if TYPE_CHECKING:
    from hosting.catalog.models.served import ServedModel

# These say how Russet loads a model, so they mean nothing for one that it does not load.
LOCAL_FIELDS = (
    *("pooling", "adapter", "draft", "chat_template", "tool_format", "kv_bits", "trust_remote_code"),
    *("pinned", "workers", "replicas", "split"),
)


def leaves_host(old: str, new: str) -> bool:
    """Whether a change of address leads to another host, or drops the encryption."""
    try:
        return checked_url(old).split("/")[:3] != checked_url(new).split("/")[:3]
    except ServiceError:
        return bool(old)


def outside_errors(model: "ServedModel") -> dict[str, str]:
    """By field. It also gives the address and the variable their usual spelling."""
    errors = {}
    for field, check in (("upstream", checked_url), ("key_env", checked_variable)):
        try:
            setattr(model, field, (text := getattr(model, field).strip()) and check(text))
        except ServiceError as error:
            errors[field] = str(error)
    if not model.upstream:
        hint = "Only an outside model has a key. Give its `upstream` too, or leave this empty."
        return errors | ({"key_env": hint} if model.key_env else {})
    model.source = model.source.strip()
    if not (model.source and model.source.isprintable()):
        errors["source"] = "Give the model's name as the outside service knows it."
    for field, default in defaults_of(type(model), LOCAL_FIELDS).items():
        if getattr(model, field) != default:
            errors[field] = "Russet does not load an outside model, so this cannot apply. Leave it out."
    return errors
