"""Offers Responses' kinds of tool to a model that knows only functions, and maps its calls back.

Templates list the tools at the top, so one that joined the list in mid-conversation would spoil the cached
prefix after it. A tool that the client's search loads stays out of the list, and the result describes it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from hosting.core.errors import invalid, quoted, unsupported
from hosting.dialects import fields
from hosting.dialects.custom_tools import custom_tool
from hosting.dialects.responses.shapes import ChosenTool, ResponsesTool, ToolUpdate
from hosting.transport import bounds
from hosting.transport.bodies import required
from inference.jobs import Tool

SEARCH = "tool_search"  # The type of the tool, and the name that the model sees.
_CALLABLE = ("function", "custom", SEARCH)
_SEARCH_DESCRIPTION = "Searches for more tools, and loads those that it finds."
_SEARCH_PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


@dataclass(frozen=True)
class Callee:
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    type: str = "function"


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
        self._namespaces: dict[str, list[str]] = {}  # The flat names of each one's members.
        self._loaded: set[str] = set()  # Those that the history describes.
        self._removed: set[str] = set()

    def add_all(self, offered: list[ResponsesTool], at: str, *, are_found: bool = False) -> list[Tool]:
        """A tool replaces one of its name from an earlier list."""
        tools = []
        for tool, place, namespace, preface in _flattened(offered, at):
            if tool.type in ("function", "custom") or tool.is_search:
                tools.append(self._add(tool, place, namespace, preface, is_found=are_found))
            else:
                self.left_out.append(tool.type)
        if not are_found:  # A search may find a tool twice, and its result cannot be taken back.
            fields.check_names(tools)
        self._removed.difference_update(tool.name for tool in tools)
        return tools

    def load(self, found: list[ResponsesTool], at: str) -> str:
        """The result of a search, as the model reads it."""
        tools = self.add_all(found, at, are_found=True)
        self._loaded.update(tool.name for tool in tools)
        return "\n".join(map(fields.loaded_text, tools)) or "No tools were found."

    def update(self, change: ToolUpdate, at: str) -> None:
        """A tool that is removed stays in the prompt, as one that is not allowed does."""
        if change.replace is not None:
            self._removed.update(self._tools)
        for tool in change.remove or ():
            self._removed.update(self._names_in(tool))
        for name, entries in (("replace", change.replace or []), ("add", change.add or [])):
            for reference in filter(None, (entry.reference for entry in entries)):
                self._removed.difference_update(self._names_in(reference))
            self.add_all([entry.definition for entry in entries if entry.definition], f"{at}.{name}")

    def callee(self, called: str) -> Callee:
        """Models sometimes leave a namespace out, or join it with a dot."""
        if called in self._callees:
            return self._callees[called]
        return self._aliases.get(called, Callee(called)) if self._bare_names[called] < 2 else Callee(called)

    def choose(self, choice: fields.Mode | ChosenTool) -> fields.Offer:
        allowed, required_tool = self._tools.keys() - self._removed if self._removed else None, None
        if not isinstance(choice, ChosenTool):
            mode = choice
        elif choice.type == "allowed_tools":
            mode, listed = choice.mode or "auto", required(choice.tools, "tool_choice.tools")
            allowed = {name for tool in listed for name in self._names_in(tool)} - self._removed
        elif choice.type in _CALLABLE:
            mode, required_tool = "required", self._name_of(choice)
        else:
            raise unsupported("tool_choice", f"Name a function or custom tool, not {quoted(choice.type)}.")
        if required_tool in self._removed:
            raise invalid("tool_choice", "`tool_choice` names a tool that `input` has removed. Add it again.")
        # Without a search that the client runs, nothing could load a tool. One that must be called is shown.
        can_load = self.callee(SEARCH).type == SEARCH
        tools = tuple(
            replace(tool, deferred=False)
            if tool.deferred and (not can_load or (name == required_tool and name not in self._loaded))
            else tool
            for name, tool in self._tools.items()
        )
        return fields.offer(tools, self.left_out, mode, required_tool=required_tool, allowed=allowed)

    def _names_in(self, reference: ChosenTool) -> list[str]:
        """Empty for a tool that was left out."""
        if reference.type == "namespace":
            return self._namespaces.get(reference.name or "", [])
        is_offered = reference.type in _CALLABLE and (reference.type != SEARCH or SEARCH in self._tools)
        return [self._name_of(reference)] if is_offered else []

    def _name_of(self, tool: ChosenTool) -> str:
        name = SEARCH if tool.type == SEARCH else required(tool.name, "tool_choice.name")
        callee = self.callee(flat_name(name, tool.namespace))
        return flat_name(callee.name, callee.namespace)

    def _add(
        self, tool: ResponsesTool, at: str, namespace: str | None, preface: str | None, *, is_found: bool
    ) -> Tool:
        callee = Callee(SEARCH if tool.is_search else required(tool.name, f"{at}.name"), namespace, tool.type)
        name = flat_name(callee.name, namespace)
        if len(name) > bounds.MAX_TOOL_NAME:
            limit = bounds.MAX_TOOL_NAME
            raise invalid(
                f"{at}.name", f"With its namespace, `{at}.name` passes {limit} characters. Shorten it."
            )
        if namespace and name not in self._callees:
            self._bare_names[callee.name] += 1
            self._aliases |= dict.fromkeys((callee.name, f"{namespace}.{callee.name}"), callee)
            self._namespaces.setdefault(namespace, []).append(name)
        earlier = self._tools.get(name)
        deferred = (earlier is None or earlier.deferred) if is_found else bool(tool.defer_loading)
        self._callees[name] = callee
        self._tools[name] = replace(_as_function(tool, name, preface, at), deferred=deferred)
        if len(self._tools) > bounds.MAX_TOOLS:
            raise invalid("tools", f"There are more than {bounds.MAX_TOOLS} tools. Offer fewer.")
        return self._tools[name]


def _as_function(tool: ResponsesTool, name: str, preface: str | None, at: str) -> Tool:
    description = "\n\n".join(filter(None, (preface, tool.description)))
    if tool.type == "custom":
        return custom_tool(name, description, tool.format, f"{at}.format")
    parameters = fields.bounded_schema(tool.parameters or {}, f"{at}.parameters")
    if tool.is_search:
        return Tool(name, description or _SEARCH_DESCRIPTION, parameters or _SEARCH_PARAMETERS)
    return Tool(name, description, parameters, bool(tool.strict))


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
