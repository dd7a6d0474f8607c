"""Drops from a reduced schema what no grammar can enforce, for a client that has said it is not strict."""

import re
from typing import Any

from inference.jobs import JsonSchema
from inference.runner.grammar.schemas.reduction import MANY_SCHEMAS, NAMED_SCHEMAS, ONE_SCHEMA
from inference.runner.grammar.schemas.rewrites import KNOWN_FORMATS

_UNSUPPORTED = {
    *("not", "if", "uniqueItems", "contains", "propertyNames", "unevaluatedProperties", "unevaluatedItems"),
    *("dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"),
}
_NOT_REGULAR = re.compile(r"\(\?<?[=!]|\\[1-9kbB]")  # Look-around, back-references and word boundaries.


def loosened(reduced: JsonSchema) -> tuple[JsonSchema, list[str]]:
    """The schema, and the keywords that it has lost."""
    dropped = set()

    def loosen(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        result: JsonSchema = {}
        for keyword, value in schema.items():
            if _is_unsupported(keyword, value):
                dropped.add(keyword)
            elif keyword in MANY_SCHEMAS:
                result[keyword] = list(map(loosen, value))
            elif keyword in NAMED_SCHEMAS or keyword == "$defs":
                result[keyword] = {name: loosen(part) for name, part in value.items()}
            else:
                result[keyword] = loosen(value) if keyword in ONE_SCHEMA else value
        return result

    return loosen(reduced), sorted(dropped)


def _is_unsupported(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return str(value) not in KNOWN_FORMATS
    return bool(_NOT_REGULAR.search(str(value))) if keyword == "pattern" else keyword in _UNSUPPORTED
