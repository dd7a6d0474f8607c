"""Rules for a tool's arguments, in each of the ways in which formats write them.

llguidance compiles JSON itself. For the other ways, objects, arrays and raw strings get rules of our own, and
their keys may come in any order, since some models sort them.
"""

from inference.jobs import JsonSchema
from inference.runner.grammar.layouts import (
    Arguments,
    JsonArguments,
    NestedArguments,
    QuotedArguments,
    TaggedArguments,
)
from inference.runner.grammar.rules.lark import Lark
from inference.runner.grammar.rules.literals import KeywordRules, QuotedRules
from inference.runner.grammar.rules.members import ArgumentRules
from inference.runner.grammar.rules.tagged import ElementRules, TaggedRules
from inference.runner.grammar.schemas.reduction import Unenforceable
from inference.runner.grammar.schemas.shapes import Shapes


def arguments_rule(lark: Lark, style: Arguments, schema: JsonSchema, *, strict: bool) -> str:
    if isinstance(style, JsonArguments):
        return lark.json(schema, strict=strict)
    shapes = Shapes(schema.get("$defs", {}))
    compiler: ArgumentRules
    if isinstance(style, TaggedArguments):
        compiler = TaggedRules(lark, shapes, strict, style)
    elif isinstance(style, NestedArguments):
        compiler = ElementRules(lark, shapes, strict, style)
    elif isinstance(style, QuotedArguments):
        compiler = QuotedRules(lark, shapes, strict, style)
    else:
        compiler = KeywordRules(lark, shapes, strict, style)
    objects = [shape for shape in shapes.of(schema) if shape.get("type") == "object"]
    if not objects:
        raise Unenforceable("it must describe an object by its properties")
    return lark.rule(*map(compiler.arguments, objects))
