"""Reads a settings class from RUSSET_* environment variables: the field `batch_size` is RUSSET_BATCH_SIZE."""

import os
from typing import TypeVar

import msgspec
import msgspec.inspect

SettingsT = TypeVar("SettingsT", bound=msgspec.Struct)


class SettingError(Exception):
    pass


def variable_name(field: msgspec.structs.FieldInfo) -> str:
    return f"RUSSET_{field.name.upper()}"


def description(field: msgspec.structs.FieldInfo) -> str:
    return str(field.type.__metadata__[0].description)


def read_settings(settings_class: type[SettingsT], **defaults: object) -> SettingsT:
    fields = msgspec.structs.fields(settings_class)
    texts = ((field, os.environ.get(variable_name(field), "").strip()) for field in fields)
    return settings_class(**defaults | {field.name: _convert(field, text) for field, text in texts if text})


def _convert(field: msgspec.structs.FieldInfo, text: str) -> object:
    value: object = text
    if isinstance(field.default, tuple):
        value = text.replace(",", " ").split()
    elif isinstance(field.default, bool):
        value = {"yes": True, "on": True, "no": False, "off": False}.get(text.lower(), text)
    try:
        return msgspec.convert(value, field.type, strict=False)
    except msgspec.ValidationError as error:
        raise SettingError(f"{variable_name(field)} is not valid. {error}. {description(field)}") from None
