"""The tools of a Messages request, and where in the prompt each is shown.

Templates list the tools at the top, so one that joined the list in mid-conversation would spoil the cached
prefix after it. A deferred tool stays out of the list, and is described by the block that loads it.
"""

import json

from msgspec.structs import replace

from hosting.core.errors import invalid, quoted
from hosting.dialects import fields
from hosting.dialects.messages.shapes import ContentBlock, MessagesTool
from hosting.transport import bounds
from hosting.transport.bodies import required, validate
from inference.jobs import Tool

LOADING_BLOCKS = ("tool_reference", "tool_addition", "tool_removal")


class Toolbox:
    def __init__(self, offered: list[MessagesTool]) -> None:
        self.left_out: list[str] = []  # The types of those that only Anthropic could describe or run.
        self._shown: set[str] = set()  # Within the history.
        read = [tool for i, each in enumerate(offered) if (tool := self._read(each, f"tools[{i}]"))]
        fields.check_names(read)
        # Without a search that the client runs, nothing could ever load a tool.
        is_hosted_search = any(kind.startswith("tool_search") for kind in self.left_out)
        can_load = not is_hosted_search and not all(tool.deferred for tool in read)
        self._tools = {tool.name: tool if can_load else replace(tool, deferred=False) for tool in read}

    def offer(self, required_tool: str | None) -> tuple[Tool, ...]:
        """Call after the history is read. A tool that must be called has to be shown somewhere."""
        unseen = required_tool not in self._shown
        return tuple(
            replace(tool, deferred=False) if unseen and tool.name == required_tool else tool
            for tool in self._tools.values()
        )

    def describe(self, block: ContentBlock, at: str) -> str:
        """The text for one of `LOADING_BLOCKS`."""
        name = self._name_in(block, at)
        tool = self._tools.get(name)
        if tool is None or block.type == "tool_removal":
            return f"The tool {quoted(name)} is not available."
        if not tool.deferred or name in self._shown:
            return f"The tool {name} is available, as described earlier."
        self._shown.add(name)
        return fields.loaded_text(tool)

    def _name_in(self, block: ContentBlock, at: str) -> str:
        if block.type == "tool_reference":
            return required(block.tool_name, f"{at}.tool_name")
        match required(block.tool, f"{at}.tool"):
            case {"definition": dict(definition)}:
                given = validate(definition, MessagesTool, at=f"{at}.tool.definition")
                if tool := self._read(given, f"{at}.tool.definition"):
                    self._define(tool)
                return given.name or ""
            case other:
                return str(other.get("name") or other.get("type"))

    def _define(self, tool: Tool) -> None:
        listed = self._tools.get(tool.name)
        self._tools[tool.name] = replace(tool, deferred=listed is None or listed.deferred)
        self._shown.discard(tool.name)
        if len(self._tools) > bounds.MAX_TOOLS:
            raise invalid("tools", f"There are more than {bounds.MAX_TOOLS} tools. Offer fewer.")

    def _read(self, tool: MessagesTool, at: str) -> Tool | None:
        if tool.type and tool.type != "custom":
            self.left_out.append(tool.type)
            return None
        name, schema_at = required(tool.name, f"{at}.name"), f"{at}.input_schema"
        parameters = fields.bounded_schema(required(tool.input_schema, schema_at), schema_at)
        description = tool.description or ""
        if tool.input_examples:
            description += "\n\nExamples of its input:\n" + json.dumps(
                tool.input_examples, ensure_ascii=False
            )
        return Tool(name, description, parameters, bool(tool.strict), bool(tool.defer_loading))
