"""Schema violations, and schemas that cannot be trusted."""

import pytest

from tests.toolcalls.replies import TOOLS, parse
from tests.toolcalls.writers import WRITERS


def violations(schema, arguments, family="hermes"):
    reply = parse(family, [WRITERS[family].call("f", arguments)], tools={"f": schema})
    assert reply.decoded_calls == [("f", arguments)]
    return [failure.detail for failure in reply.failures]


@pytest.mark.parametrize(
    ("tool", "arguments", "detail"),
    [
        ("forecast", {"city": 1}, "arguments.city must be string"),
        ("forecast", {"city": "a", "days": True}, "arguments.days must be integer"),
        ("forecast", {"city": "a", "days": 2.0, "other": 1}, None),
        ("map-route", {"to": "a", "avoid": "rain"}, "arguments.avoid is none of the allowed values"),
        (
            "map-route",
            {"to": "a", "stops": [{"lat": 1}, {"lat": "N"}]},
            "arguments.stops[1].lat must be number",
        ),
        ("update_ticket", {"ticket_id": 1, "place": {"floor": "2"}}, "arguments.place.floor must be integer"),
        ("update_ticket", {"ticket_id": 1, "code": 4}, "arguments.code fits none of its alternatives"),
        ("update_ticket", {"ticket_id": 1, "code": None, "note": None}, None),
        ("run_shell", {"command": "a", "env": {"A": 1}}, "arguments.env.A must be string"),
        ("set_lamp", {"mode": "dim"}, "arguments fits none of its alternatives"),
        ("set_lamp", {"mode": "off"}, None),
    ],
)
def test_the_first_violation_is_named(tool, arguments, detail):
    assert violations(TOOLS[tool], arguments) == ([detail] if detail else [])


def test_additional_properties_can_be_forbidden():
    assert violations({"additionalProperties": False}, {"a": 1}) == ["arguments.a is not allowed"]


def test_true_is_not_one():
    assert violations({"properties": {"a": {"const": 1}}}, {"a": True})


def test_a_reference_may_point_into_a_list():
    schema = {"anyOf": [{}], "$defs": [{"type": "null"}], "properties": {"a": {"$ref": "#/$defs/0"}}}
    assert violations(schema, {"a": 1}) == ["arguments.a must be null"]


def deeply_nested():
    schema = {}
    for _ in range(5000):
        schema = {"anyOf": [schema]}
    return schema


@pytest.mark.parametrize("family", ["hermes", "glm"])
@pytest.mark.parametrize(
    "schema",
    [
        None,
        True,
        {"$ref": "#"},
        {"allOf": [{"$ref": "#"}] * 50, "properties": {"a": {"anyOf": [{"$ref": "#/properties/a"}] * 50}}},
        {"properties": {"a": {"$ref": "other.json#/a"}}, "$ref": "#/missing/0"},
        {"type": [{}], "properties": [], "required": [[]], "enum": 3, "anyOf": {}, "$ref": 1},
        {"patternProperties": {"(a+)+$": {}}, "additionalProperties": False},
        deeply_nested(),
    ],
    ids=["none", "true", "loop", "branching loop", "dangling", "misshapen", "pattern", "deep"],
)
def test_a_schema_that_says_nothing_usable_allows_anything(family, schema):
    assert violations(schema, {"a": [1, {"b": "c"}]}, family) == []
