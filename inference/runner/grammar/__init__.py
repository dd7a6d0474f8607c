"""Constrained decoding: which tokens may come next, so that a reply keeps to a request's schemas."""

from inference.runner.grammar.compiler import Compiler, constrains_calls
from inference.runner.grammar.constraint import Constraint
from inference.runner.grammar.framing import Framing
from inference.runner.grammar.layouts import LAYOUTS, Layout
from inference.runner.grammar.tokens import Tokens

__all__ = ["LAYOUTS", "Compiler", "Constraint", "Framing", "Layout", "Tokens", "constrains_calls"]
