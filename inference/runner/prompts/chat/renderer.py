"""Renders a conversation as the text that the model continues.

- All that a client wrote passes through the guard before the template sees it, so it can forge no turn.
- A history is adapted to the template, not refused. If the template still raises, it gets fuller tool
  schemas, and then plain turns of text. Only after that does the request fail.
"""

import dataclasses
import datetime
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from inference.jobs import Chat, Message, Tool, ToolCall
from inference.problems import JobError
from inference.runner.grammar import Framing, forbids_calls
from inference.runner.prompts.chat import history
from inference.runner.prompts.pictures.marks import Pictures
from inference.runner.prompts.templates import declarations
from inference.runner.prompts.templates.features import TemplateFeatures
from inference.runner.prompts.templates.message_style import parse_arguments
from inference.runner.prompts.templates.template import Json, Template, TemplateRefusal
from inference.runner.prompts.tokens.guard import SEPARATOR, Guard
from inference.runner.sandbox.renders import Conversation

_PLACEHOLDER = SEPARATOR[::-1]  # Stands for a message's text, to see where the template puts it.
_SOMEONE_ASKS = Message("user", _PLACEHOLDER)
_SOMEONE_ANSWERS = Message("assistant", _PLACEHOLDER)

_SHORT_HISTORY = 16  # With no more messages than this to leave out, an excerpt would save nothing.


@dataclass(frozen=True)
class Rendered:
    opening: str  # The text up to where the reply begins.
    prefill: str  # What the client has already written of the reply.
    parsers_prompt: str  # Ends with the reasoning's opener if the model will go on in its reasoning.
    cuts: list[int]  # Offsets up to which later prompts are likely to be the same.
    last_line: tuple[int, ...]  # Where that of the system prompt starts and ends, if the text shows it.


@dataclass(frozen=True)
class ChatRenderer:
    template: Template
    features: TemplateFeatures
    framing: Framing
    guard: Guard
    pictures: Pictures | None = None  # Set if the messages hold pictures' marks.

    def render(self, chat: Chat, date: datetime.date) -> Rendered:
        self.template.check_variables(chat.template_variables)
        try:
            return self._render(chat, date)
        except TemplateRefusal as refusal:
            message = f"The model's chat template refused this request: {refusal}"
        # It has a rule that no probe found. Plain turns of text break the fewest.
        cautious = dataclasses.replace(self, features=TemplateFeatures(self.features.style))
        try:
            return cautious._render(chat, date)
        except TemplateRefusal:
            raise JobError("invalid_request", message, "messages") from None

    def _render(self, chat: Chat, date: datetime.date) -> Rendered:
        variables = self.guard.data(chat.template_variables)
        shows_tools = chat.tool_choice != "none" or forbids_calls(chat)
        listed = [tool for tool in chat.tools if not tool.deferred] if shows_tools else []
        # Clients list the same tools in different orders, and the prefix cache should not notice.
        tools = [self._guarded_tool(tool) for tool in sorted(listed, key=lambda tool: tool.name)]
        messages = self._guarded(chat.messages)
        system = messages[: history.leading_systems(messages)]
        prefill = _take_prefill(messages) if chat.continue_last_message else None
        if tools and not self.features.tools:
            messages, tools = self._instructed(messages, tools), []
        messages = history.adapt(messages, self.features, self.framing.layout)

        reopens_reasoning = prefill is not None and self._begins_with_reasoning(prefill) and len(messages) > 1
        continues = prefill is not None and not reopens_reasoning
        conversation = self._conversation(
            messages[:-1] if reopens_reasoning else messages,
            chat.generation_prompt and not continues,
            bool(tools),
        )

        def render(declared: list[Json] | None) -> Rendered:
            text, cuts = self.template.render_with_cuts(conversation, declared, variables, date)
            if self.pictures:
                cuts = [len(self.pictures.with_image_tokens(text[:cut])) for cut in cuts]
                text = self.pictures.with_image_tokens(text)
            opening = parsers_prompt = text
            opener, closer = self.framing.reasoning_tags
            if continues:
                opening, found, _ = text.partition(_PLACEHOLDER)
                if not found:
                    raise TemplateRefusal("it does not show the assistant message that is to be continued")
                parsers_prompt = opening
            elif prefill:
                if text.rstrip().endswith(opener):
                    opening = text.rstrip().removesuffix(opener)
                parsers_prompt = "" if closer in prefill else opener
            cuts, last_line = [min(cut, len(opening)) for cut in cuts], _last_line(system, opening)
            return Rendered(opening, prefill or "", parsers_prompt, cuts, last_line)

        try:
            return render(declarations.declare(tools) or None)
        except TemplateRefusal:
            return render(declarations.declare_fully(tools))

    def _conversation(
        self, messages: list[Message], add_generation_prompt: bool, has_tools: bool
    ) -> Conversation:
        *mappings, answer, question = map(self._mapping, [*messages, _SOMEONE_ANSWERS, _SOMEONE_ASKS])
        system = mappings[: history.leading_systems(messages)]
        kept = _excerpt(messages, self.framing.reasoning_tags[1])
        is_long = len(messages) - len(kept) > _SHORT_HISTORY
        return Conversation(
            mappings,
            add_generation_prompt,
            excerpt=[*system, *(mappings[index] for index in kept)] if kept and is_long else None,
            another=[*system, question],
            shares_opening=bool(system) or has_tools,
            next_turn=[answer, question] if messages[-1].role == "tool" else [],
        )

    def _mapping(self, message: Message) -> Json:
        mapping = self.features.style.message(message)
        return self.pictures.with_parts(mapping) if self.pictures else mapping

    def _begins_with_reasoning(self, text: str) -> bool:
        opener, _ = self.framing.reasoning_tags
        return bool(opener) and text.lstrip().startswith(opener)

    def _instructed(self, messages: list[Message], tools: list[Tool]) -> list[Message]:
        leading = history.leading_systems(messages)
        instruction = Message("system", declarations.instruction(tools, self.framing.layout))
        return [*messages[:leading], instruction, *messages[leading:]]

    def _guarded(self, messages: Sequence[Message]) -> list[Message]:
        guard = self.guard.text
        contents = self.guard.seams([self._guarded_content(message) for message in messages])
        return [
            Message(
                message.role,
                content,
                guard(message.reasoning),
                tuple(map(self._guarded_call, message.tool_calls)),
                message.tool_call_id and guard(message.tool_call_id),
                message.name and guard(message.name),
            )
            for message, content in zip(messages, contents, strict=True)
        ]

    def _guarded_content(self, message: Message) -> str:
        guard = self.guard.text
        if message.role != "assistant":
            return guard(message.content)
        opener, closer = self.framing.reasoning_tags
        # Some clients replay reasoning inside the content, and templates look for it there.
        if self._begins_with_reasoning(message.content):
            space, _, rest = message.content.partition(opener)
            thought, closed, answer = rest.partition(closer)
            return space + opener + guard(thought) + closed + guard(answer)
        if message.reasoning and opener and not (self.features.reasoning or self.features.calls):
            return f"{opener}\n{guard(message.reasoning)}\n{closer}\n\n{guard(message.content)}"
        return guard(message.content)

    def _guarded_call(self, call: ToolCall) -> ToolCall:
        arguments = self.guard.text(call.arguments)
        if "\\" in arguments and (parsed := parse_arguments(call.arguments)):  # Escapes can hide a token.
            guarded = self.guard.data(parsed)
            if guarded != parsed:
                arguments = json.dumps(guarded, ensure_ascii=False)
        return ToolCall(self.guard.text(call.id), self.guard.text(call.name), arguments)

    def _guarded_tool(self, tool: Tool) -> Tool:
        guard: Callable[[Any], Any] = self.guard.data
        return Tool(guard(tool.name), guard(tool.description), guard(tool.parameters))


def _last_line(system: list[Message], text: str) -> tuple[int, ...]:
    """Many templates put the tools after the system prompt, so its end is not the end of the opening.

    A system prompt of one line gives its end twice.
    """
    last = system[-1].content.strip() if system else ""
    if not last or (start := text.find(last)) < 0:
        return ()
    return start + (last.rfind("\n") + 1 or len(last)), start + len(last)


def _take_prefill(messages: list[Message]) -> str:
    last = messages[-1] if messages else None
    if last is None or last.role != "assistant" or last.tool_calls:
        message = "Only a final assistant message without tool calls can be continued."
        raise JobError("invalid_request", message, "messages")
    messages[-1] = replace(last, content=_PLACEHOLDER)
    return last.content


def _excerpt(messages: list[Message], reasoning_closer: str) -> list[int]:
    """The places of the last question, of its steps up to the first that reasons, and of its last step.

    Templates drop reasoning from the first such step on. Harmony's takes text beside a call for reasoning.
    """
    questions = [index for index, message in enumerate(messages) if message.role == "user"]
    if not questions:
        return []
    steps = [index for index in range(questions[-1], len(messages)) if messages[index].role == "assistant"]
    thinking = [
        index
        for index in steps
        if messages[index].reasoning or (reasoning_closer and reasoning_closer in messages[index].content)
    ]
    first, *_ = thinking or [index for index in steps if messages[index].content] or steps or questions[-1:]
    later = [index for index in steps if index > first] or [len(messages)]
    return [*range(questions[-1], later[0]), *range(later[-1], len(messages))]
