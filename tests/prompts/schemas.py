"""Schemas that between them use every keyword for which the grammars have rules of their own."""

from inference.jobs import Tool

SHORT = {"type": "string", "maxLength": 5}


def obj(required=None, /, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties if required is None else required),
    }


SCALARS = obj(
    ["word", "count"],
    word={"type": "string", "minLength": 2, "maxLength": 6},
    count={"type": "integer", "minimum": -5, "maximum": 120},
    share={"type": "number", "minimum": 0, "maximum": 1},
    flag={"type": "boolean"},
    unit={"type": "string", "enum": ["c", "deg F", 'say "hi"', "é"]},
    level={"enum": [1, 2.5, None, "top"]},
    fixed={"const": {"a": [True, "b"]}},
)
STRINGS = obj(
    code={"type": "string", "pattern": "^[A-Z]{2}\\d$|^x/y$"},
    day={"type": "string", "format": "date"},
    free={"type": "string", "maxLength": 30},
    maybe={"type": ["string", "null"], "maxLength": 3},
)
NESTED = {
    **obj(
        ["tags", "tree"],
        tags={"type": "array", "items": SHORT, "minItems": 1, "maxItems": 3},
        pair={"type": "array", "prefixItems": [{"type": "boolean"}, SHORT], "items": False, "minItems": 2},
        tree={"$ref": "#/definitions/Node", "description": "Recursive."},
        either={"anyOf": [{"type": "integer", "minimum": 0, "maximum": 9}, obj(a=SHORT), {"type": "null"}]},
        both={"allOf": [obj(a={"type": "boolean"}), {**obj(a=True, b=SHORT), "additionalProperties": False}]},
        flags={"type": "object", "additionalProperties": {"type": "boolean"}},
    ),
    "definitions": {"Node": obj(["leaf"], leaf={"type": "boolean"}, next={"$ref": "#/definitions/Node"})},
}
TOOLS = (
    Tool("set", parameters=SCALARS, strict=True),
    Tool("set.text-2", parameters=STRINGS, strict=True),
    Tool("nest", parameters=NESTED, strict=True),
    Tool("ping", strict=True),
)
