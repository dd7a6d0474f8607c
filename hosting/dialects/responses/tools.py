"""Offers Responses' three kinds of tool to a model that knows only functions, and maps its calls back."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hosting.core.errors import invalid, quoted, unsupported
from hosting.dialects import fields
from hosting.dialects.responses.shapes import ChosenTool, ResponsesTool
from hosting.transport import bounds
from hosting.transport.bodies import required
from inference.jobs import TextGrammar, Tool

Mode = Literal["auto", "none", "required"]

# A custom tool takes free text, so the model is shown a function of one string.
_FREE_TEXT = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": ["input"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Callee:
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    custom: bool = False


def flat_name(name: str, namespace: str | None) -> str:
    """The name that the model sees."""
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


class Toolbox:
    def __init__(self) -> None:
        self.left_out: list[str] = []
        self._tools: dict[str, Tool] = {}
        self._callees: dict[str, Callee] = {}
        self._bare_names: Counter[str] = Counter()
        self._aliases: dict[str, Callee] = {}

    def add_all(self, offered: list[ResponsesTool], at: str) -> None:
        """A tool replaces one of its name from an earlier list."""
        tools = []
        for tool, place, namespace, preface in _flattened(offered, at):
            if tool.type in ("function", "custom"):
                tools.append(self._add(tool, place, namespace, preface))
            else:
                self.left_out.append(tool.type)
        fields.check_tools(tools, required=False, required_tool=None)

    def callee(self, called: str) -> Callee:
        """Models sometimes leave a namespace out, or join it with a dot."""
        if called in self._callees:
            return self._callees[called]
        return self._aliases.get(called, Callee(called)) if self._bare_names[called] < 2 else Callee(called)

    def choose(self, choice: Mode | ChosenTool) -> tuple[tuple[Tool, ...], Mode, str | None]:
        """The tools to offer, whether one must be called, and which."""
        tools, required_tool = tuple(self._tools.values()), None
        if not isinstance(choice, ChosenTool):
            mode = choice
        elif choice.type == "allowed_tools":
            allowed = {self._named(tool) for tool in required(choice.tools, "tool_choice.tools") if tool.name}
            mode = choice.mode or "auto"
            tools = fields.allow_only(allowed, tools, required=mode == "required")
        elif choice.type in ("function", "custom"):
            mode, required_tool = "required", self._named(choice)
        else:
            raise unsupported("tool_choice", f"Name a function or custom tool, not {quoted(choice.type)}.")
        if mode != "none":
            fields.refuse_only_hosted(tuple(self._tools.values()), self.left_out)
        fields.check_tools(tools, required=mode == "required", required_tool=required_tool)
        return tools, mode, required_tool

    def _named(self, choice: ChosenTool) -> str:
        callee = self.callee(flat_name(required(choice.name, "tool_choice.name"), choice.namespace))
        name = flat_name(callee.name, callee.namespace)
        if name not in self._callees:
            raise invalid("tool_choice", f"`tool_choice` names {quoted(name)}. Add it to `tools`.")
        return name

    def _add(self, tool: ResponsesTool, at: str, namespace: str | None, preface: str | None) -> Tool:
        callee = Callee(required(tool.name, f"{at}.name"), namespace, custom=tool.type == "custom")
        name = flat_name(callee.name, namespace)
        if len(name) > bounds.MAX_TOOL_NAME:
            limit = bounds.MAX_TOOL_NAME
            raise invalid(
                f"{at}.name", f"With its namespace, `{at}.name` passes {limit} characters. Shorten it."
            )
        grammar = _grammar(tool, f"{at}.format") if callee.custom else None
        hint = f"`input` must follow this {grammar.syntax} grammar:\n{grammar.definition}" if grammar else ""
        description = "\n\n".join(filter(None, (preface, tool.description, hint)))
        schema = (
            _FREE_TEXT if callee.custom else fields.bounded_schema(tool.parameters or {}, f"{at}.parameters")
        )
        if namespace and name not in self._callees:
            self._bare_names[callee.name] += 1
            self._aliases |= dict.fromkeys((callee.name, f"{namespace}.{callee.name}"), callee)
        self._callees[name] = callee
        self._tools[name] = Tool(name, description, schema, bool(tool.strict), grammar=grammar)
        if len(self._tools) > bounds.MAX_TOOLS:
            raise invalid("tools", f"There are more than {bounds.MAX_TOOLS} tools. Offer fewer.")
        return self._tools[name]


def _flattened(
    tools: list[ResponsesTool], at: str
) -> Iterator[tuple[ResponsesTool, str, str | None, str | None]]:
    """Each tool with its place, its namespace and, for the first of those, the namespace's description."""
    for i, tool in enumerate(tools):
        if tool.type != "namespace":
            yield tool, f"{at}[{i}]", None, None
            continue
        namespace = required(tool.name, f"{at}[{i}].name")
        for j, member in enumerate(required(tool.tools, f"{at}[{i}].tools")):
            yield member, f"{at}[{i}].tools[{j}]", namespace, None if j else tool.description


def _grammar(tool: ResponsesTool, at: str) -> TextGrammar | None:
    match fields.bounded_schema(tool.format, at) if tool.format else {"type": "text"}:
        case {"type": "text"}:
            return None
        case {"type": "grammar", "syntax": "lark" | "regex" as syntax, "definition": str(definition)}:
            return TextGrammar(syntax, definition)
    hint = "the type `text`, or the type `grammar` with a `definition` and the `syntax` `lark` or `regex`"
    raise invalid(at, f"`{at}` must have {hint}.")
