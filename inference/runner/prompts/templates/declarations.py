"""Tools as a template reads them, or as an instruction where the template reads none."""

import json
from collections.abc import Sequence
from typing import Any

from inference.jobs import Tool
from inference.runner.grammar import CallLayout
from inference.runner.prompts.templates.template import Json

_JOINS = ("anyOf", "oneOf", "allOf")
_NO_PARAMETERS = {"type": "object", "properties": {}}


def declare(tools: Sequence[Tool]) -> list[Json]:
    declared = []
    for tool in tools:
        described = {"description": tool.description} if tool.description else {}
        function = {"name": tool.name, **described, "parameters": tool.parameters or _NO_PARAMETERS}
        declared.append({"type": "function", "function": function})
    return declared


def declare_fully(tools: Sequence[Tool]) -> list[Json]:
    """For templates that fail on what JSON Schema leaves optional, such as a `type` that is one string."""
    return [
        {
            "type": "function",
            "function": {
                "name": tool.name,
                "description": tool.description,
                "parameters": _completed({**tool.parameters, "type": "object"}),
            },
        }
        for tool in tools
    ]


def instruction(tools: Sequence[Tool], layout: CallLayout) -> str:
    lines = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in declare(tools))
    example = layout.write([("TOOL_NAME", {"ARGUMENT": "VALUE"})])
    return (
        f"You can call these tools:\n{lines}\n\nTo call one, write this and wait for its result:\n{example}"
    )


def _completed(stated: Any) -> Json:
    schema: Json = dict(stated) if isinstance(stated, dict) else {}
    for keyword in _JOINS:
        if isinstance(schema.get(keyword), list):
            schema[keyword] = [_completed(branch) for branch in schema[keyword]]
    kinds = schema.get("type")
    if isinstance(kinds, list) and "null" in kinds:
        schema["nullable"] = True
    schema["type"] = _main_type(schema)
    schema["description"] = str(schema.get("description") or "")
    if schema["type"] == "array":
        schema["items"] = _completed(schema.get("items"))
    if schema["type"] == "object":
        properties = schema.get("properties")
        named = properties.items() if isinstance(properties, dict) else ()
        schema["properties"] = {name: _completed(value) for name, value in named}
        schema["required"] = schema.get("required") or []
    if "default" in schema and "enum" in schema:  # gpt-oss adds this default to a string.
        schema["default"] = str(schema["default"])
    return schema


def _main_type(schema: Json) -> str:
    stated = schema.get("type")
    branches = [branch for key in _JOINS if isinstance(schema.get(key), list) for branch in schema[key]]
    kinds = [*(stated if isinstance(stated, list) else [stated])]
    kinds += [branch["type"] for branch in branches]
    kinds += ["object"] * ("properties" in schema or "$ref" in schema) + ["array"] * ("items" in schema)
    fallback = "null" if stated == "null" else "string"
    return next((kind for kind in kinds if isinstance(kind, str) and kind != "null"), fallback)
