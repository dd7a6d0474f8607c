"""Decides what a request requires of its reply, and compiles that into a constraint.

llguidance's limits do not cover all of its work: some steps run to their end at any cost. So each
schema is first compiled alone in the sandbox. The whole grammar, which has to be compiled in the runner, is
made only of parts that have proved cheap.
"""

import contextlib
import functools
from dataclasses import replace
from typing import Literal

import msgspec
from llguidance import LLMatcher, LLParserLimits

from inference.jobs import Chat, JsonSchema, TextGrammar, Tool
from inference.problems import JobError, Problem
from inference.runner.grammar.constraint import Constraint, reason_in
from inference.runner.grammar.framing import Framing, Stage
from inference.runner.grammar.layouts import Arguments, JsonArguments
from inference.runner.grammar.rules.arguments import arguments_rule
from inference.runner.grammar.rules.lark import Lark
from inference.runner.grammar.rules.reply import Requirements, Schema, reply_grammar
from inference.runner.grammar.schemas.ecmascript import RustPattern
from inference.runner.grammar.schemas.loosening import loosened
from inference.runner.grammar.schemas.overlap import check_overlap
from inference.runner.grammar.schemas.patterns import pattern_of
from inference.runner.grammar.schemas.reduction import Unenforceable, reduced
from inference.runner.grammar.vocabulary import GrammarVocabulary
from inference.runner.sandbox import CpuBudget, Exhausted

# These bound the work for a grammar and for a token. A row needs a few items for each tool on offer.
_LIMITS = LLParserLimits(max_items_in_row=20_000, verbose_errors=False)
MAX_SECONDS = 3  # Of processor time, for checking all of a request's schemas.
_Compiled = tuple[LLMatcher, tuple[str, ...]]  # With notes for the record.
_TOO_DEEP = "its references nest too deeply"
_DEPTHS = (
    24,
    16,
    12,
    8,
    6,
    5,
    4,
    3,
    2,
    1,
)  # To which a custom tool's grammar may nest. The first that fits wins.
_ANY_OBJECT = Schema({"type": "object"}, strict=False)
_NO_ARGUMENTS: JsonSchema = {"type": "object", "additionalProperties": False}


def constrains_calls(chat: Chat) -> bool:
    if not chat.tools or chat.tool_choice == "none":
        return False
    return (
        chat.tool_choice == "required"
        or not chat.parallel_tool_calls
        or chat.response_schema is not None
        or any(tool.strict or tool.grammar or tool.withheld for tool in chat.tools)
    )


def forbids_calls(chat: Chat) -> bool:
    """Whether tools stay in the prompt although none may be called, so that earlier turns stay cached."""
    is_later_turn = any(message.role == "assistant" for message in chat.messages[:-1])
    return bool(chat.tools) and chat.tool_choice == "none" and is_later_turn


class _TooCostly(JobError):
    def __init__(self, subject: str, need: Exhausted, param: str) -> None:
        hint = "Use smaller schemas, or simpler patterns"
        super().__init__(
            "invalid_request", f"{subject} cannot be enforced: compiling needs {need}. {hint}.", param
        )
        self.would_recur = need.would_recur


class Compiler:
    def __init__(self, tokens: GrammarVocabulary) -> None:
        self._tokens = tokens
        self._cached = functools.lru_cache(maxsize=32)(self._outcome)

    def constraint(self, chat: Chat, framing: Framing, prompt: str, scope: str) -> Constraint | None:
        """At the start of the reply, or None if the request leaves the model free."""
        if chat.tool_choice == "none" and not forbids_calls(chat):
            chat = msgspec.structs.replace(chat, tools=())
        if chat.response_schema is None and not (constrains_calls(chat) or forbids_calls(chat)):
            return None
        without_history = msgspec.structs.replace(
            chat, messages=(), template_variables={}, thinking_budget=None
        )
        try:
            outcome = self._cached(
                msgspec.json.encode(without_history), framing, framing.stage(prompt), scope
            )
        except _TooCostly as refusal:
            outcome = refusal.problem
        if isinstance(outcome, Problem):
            raise JobError(outcome.code, outcome.message, outcome.param)
        matcher, notes = outcome
        return Constraint(matcher.deep_copy(), _param(chat), notes)

    def forget(self) -> None:
        self._cached.cache_clear()

    def _outcome(
        self, encoded_chat: bytes, framing: Framing, stage: Stage, _scope: str
    ) -> _Compiled | Problem:
        """Cached for each scope, so that timing does not tell one user what another's tools are."""
        try:
            return self._matcher(encoded_chat, framing, stage)
        except _TooCostly as refusal:
            if not refusal.would_recur:
                raise
            return refusal.problem  # Kept, so that sending it again costs nothing.

    def _matcher(self, encoded_chat: bytes, framing: Framing, stage: Stage) -> _Compiled:
        chat = msgspec.json.decode(encoded_chat, type=Chat)
        budget = CpuBudget(MAX_SECONDS)
        tools = _tool_schemas(chat, framing.layout.arguments, budget) if constrains_calls(chat) else {}
        # A model that was never taught to call tools was never taught to stop calling them.
        may_repeat = chat.required_tool is None and (framing.taught or chat.tool_choice != "required")
        several_calls = chat.parallel_tool_calls and may_repeat
        answer = _answer(chat, bool(tools), budget)
        schemas = (each for each in (answer, *tools.values()) if isinstance(each, Schema))
        notes = tuple(note for schema in schemas for note in schema.notes)
        forbidden = tuple(tool.name for tool in chat.tools) if chat.tool_choice == "none" else ()
        requirements = Requirements(tools, several_calls, answer, stage, forbidden)
        loosest = {name: schema if schema.strict else _ANY_OBJECT for name, schema in tools.items()}
        if loosest != tools:
            with contextlib.suppress(Unenforceable):  # Each fits alone, but together they may not.
                return self._compile(reply_grammar(framing, requirements)), notes
        try:
            return self._compile(reply_grammar(framing, replace(requirements, tools=loosest))), notes
        except Unenforceable as error:
            raise _refusal("The request's schemas", error, _param(chat)) from None

    def _compile(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._tokens.built(), grammar, log_level=0, limits=_LIMITS)
        matcher.compute_bitmask()  # Some faults show only now.
        if matcher.is_error():
            raise Unenforceable(reason_in(matcher.get_error()))
        return matcher


def _param(chat: Chat) -> str:
    return "tools" if chat.response_schema is None else "response_format"


def _answer(chat: Chat, has_tools: bool, budget: CpuBudget) -> Schema | Literal["text", "none"]:
    if has_tools and chat.tool_choice == "required":
        return "none"
    if chat.response_schema is None:
        return "text"
    try:
        return budget.run(_checked_answer, chat.response_schema, chat.strict_response is not False)
    except Exhausted as need:
        raise _TooCostly("The schema of response_format", need, "response_format") from None
    except Unenforceable as error:
        raise _refusal("The schema of response_format", error, "response_format") from None


def _tool_schemas(chat: Chat, style: Arguments, budget: CpuBudget) -> dict[str, Schema]:
    schemas = {}
    for index, tool in enumerate(chat.tools):
        if tool.withheld or chat.required_tool not in (None, tool.name):
            continue
        param = "tools" if tool.grammar else f"tools[{index}].function.parameters"
        try:
            if tool.grammar:
                schemas[tool.name] = budget.run(_checked_text, tool, tool.grammar, style)
                continue
            enforced = tool.strict or chat.tool_choice == "required"
            schemas[tool.name] = (
                budget.run(_checked, _parameters(tool), style, tool.strict) if enforced else _ANY_OBJECT
            )
        except Exhausted as need:
            raise _TooCostly(f"The schemas of the tools up to {tool.name!r}", need, param) from None
        except Unenforceable as error:
            if tool.grammar:
                raise _refusal(f"The grammar of the tool {tool.name!r}", error, param) from None
            if tool.strict:
                raise _refusal(f"The schema of the strict tool {tool.name!r}", error, param) from None
            schemas[tool.name] = _ANY_OBJECT
    if not schemas:
        message = f"tool_choice names {chat.required_tool!r}, which is not among the tools."
        raise JobError("invalid_request", message, "tool_choice")
    return schemas


def _parameters(tool: Tool) -> JsonSchema:
    stated = {keyword for keyword, value in tool.parameters.items() if value}
    lists_nothing = "properties" in tool.parameters or not tool.parameters
    takes_any_key = tool.parameters.get("additionalProperties") == {}  # Empty, but it means `true`.
    if lists_nothing and not takes_any_key and stated <= {"type", "title", "description", "$schema"}:
        return _NO_ARGUMENTS
    return {**tool.parameters, "type": "object"}


def _checked_text(tool: Tool, grammar: TextGrammar, style: Arguments) -> Schema:
    """The schema of a custom tool, whose one string follows the grammar."""
    as_given = LLMatcher.grammar_from_lark if grammar.syntax == "lark" else LLMatcher.grammar_from_regex
    if reason := LLMatcher.validate_grammar(as_given(grammar.definition), limits=_LIMITS):
        raise Unenforceable(reason_in(reason))
    for depth in _DEPTHS:
        try:
            pattern = pattern_of(grammar, depth)
            string = {"type": "string", "pattern": RustPattern(pattern.regex)}
            strings = dict.fromkeys(tool.parameters["properties"], string)
            schema = _checked(tool.parameters | {"properties": strings}, style, True)
        except (Unenforceable, RecursionError) as error:
            reason = _TOO_DEEP if isinstance(error, RecursionError) else str(error)
        else:
            note = f"The input of the tool {tool.name!r} was kept to {depth} levels of its grammar's nesting."
            return schema if pattern.is_whole else replace(schema, notes=(note,))
    raise Unenforceable(reason)


def _checked_answer(schema: JsonSchema, strict: bool) -> Schema:
    """Unless `strict`, a schema loses the keywords that cannot be enforced, or at worst all but its type."""
    try:
        return _checked(schema, JsonArguments(), True)
    except Unenforceable as error:
        if strict:
            raise
        reason = str(error)
    try:
        loose, dropped = loosened(reduced(schema, strict=False))
        result = _checked(loose, JsonArguments(), False)
        note = f"Not enforced in the response's schema: {', '.join(dropped) or reason}."
    except Unenforceable as error:
        kind = {"type": schema["type"]} if schema.get("type") in ("object", "array") else {}
        result, note = (
            Schema(kind, strict=False),
            f"The reply was only kept to JSON, not its schema: {error}.",
        )
    return replace(result, notes=(note,))


def _checked(schema: JsonSchema, style: Arguments, strict: bool) -> Schema:
    """Compiles one schema alone, to know which of a request's schemas is at fault."""
    result = Schema(reduced(schema, strict=strict), strict)
    try:
        check_overlap(result.reduced)
    except RecursionError:
        raise Unenforceable(_TOO_DEEP) from None
    for each in dict.fromkeys([JsonArguments(), style]):  # llguidance's verdict on the JSON comes first.
        lark = Lark({})
        try:
            grammar = lark.text(arguments_rule(lark, each, result.reduced, strict=strict))
        except RecursionError:
            raise Unenforceable(_TOO_DEEP) from None
        if error := LLMatcher.validate_grammar(grammar, limits=_LIMITS):
            raise Unenforceable(reason_in(error))
    return result


def _refusal(subject: str, error: Unenforceable, param: str) -> JobError:
    return JobError("invalid_request", f"{subject} cannot be enforced: {error}.", param)
