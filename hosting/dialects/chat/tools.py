"""The tools of a chat request, and its choice among them."""

from hosting.core.errors import invalid, unsupported
from hosting.dialects import fields
from hosting.dialects.chat.shapes import ChatTool, NamedToolChoice
from hosting.dialects.custom_tools import custom_tool
from hosting.transport.bodies import required
from inference.jobs import Tool


class Toolbox:
    def __init__(self, offered: list[ChatTool]) -> None:
        self.left_out: list[str] = []  # The types of those that only a provider could run.
        self.custom_names: set[str] = set()
        read = (self._read(tool, f"tools[{i}]") for i, tool in enumerate(offered))
        self._tools = tuple(filter(None, read))

    def choose(self, choice: fields.Mode | NamedToolChoice) -> fields.Offer:
        if not isinstance(choice, NamedToolChoice):
            return fields.offer(self._tools, self.left_out, choice)
        if choice.allowed_tools or choice.type == "allowed_tools":
            allowed = choice.allowed_tools or choice  # Some clients send it flat, as Responses has it.
            listed = required(allowed.tools, "tool_choice.allowed_tools")
            names = {name for tool in listed if (name := tool.named)}
            return fields.offer(self._tools, self.left_out, allowed.mode or "auto", allowed=names)
        if not choice.named:
            hint = "Send `auto`, `none`, `required`, one `function` or `custom` tool, or `allowed_tools`."
            raise unsupported("tool_choice", hint)
        return fields.offer(self._tools, self.left_out, "required", required_tool=choice.named)

    def _read(self, tool: ChatTool, at: str) -> Tool | None:
        if tool.type == "custom":
            custom = required(tool.custom, f"{at}.custom")
            self.custom_names.add(custom.name)
            return custom_tool(custom.name, custom.description or "", custom.format, f"{at}.custom.format")
        if tool.type and tool.type != "function":
            self.left_out.append(tool.type)
            return None
        if (function := tool.function) is None:
            raise invalid(
                f"{at}.function", f"`{at}.function` is required. Put the name and parameters in it."
            )
        parameters = fields.bounded_schema(function.parameters or {}, f"{at}.function.parameters")
        return Tool(function.name, function.description or "", parameters, bool(function.strict))
