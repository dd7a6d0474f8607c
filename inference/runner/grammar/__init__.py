"""Constrained decoding: which tokens may come next, so that a reply keeps to a request's schemas."""

from inference.runner.grammar.compiler import Compiler, constrains_calls
from inference.runner.grammar.constraint import Constraint
from inference.runner.grammar.layouts import LAYOUTS, Layout
from inference.runner.grammar.tokens import Tokens
from inference.runner.grammar.wire import Wire

__all__ = ["LAYOUTS", "Compiler", "Constraint", "Layout", "Tokens", "Wire", "constrains_calls"]
