"""Constrained decoding: which tokens may come next, so that a reply keeps to a request's schemas."""

from inference.runner.grammar.compiler import Compiler, constrains_calls, forbids_calls
from inference.runner.grammar.constraint import Constraint
from inference.runner.grammar.framing import Framing
from inference.runner.grammar.layouts import CallLayout
from inference.runner.grammar.vocabulary import GrammarVocabulary

__all__ = [
    "CallLayout",
    "Compiler",
    "Constraint",
    "Framing",
    "GrammarVocabulary",
    "constrains_calls",
    "forbids_calls",
]
