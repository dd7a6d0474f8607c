"""Translates a chat request."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.core.errors import invalid, unsupported
from hosting.dialects import fields, foreign
from hosting.dialects.chat import shapes
from hosting.dialects.chat.history import read_history
from hosting.dialects.chat.tools import Toolbox
from hosting.dialects.chat.writer import ChatWriter
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from inference.jobs import Chat


class ChatDialect(Dialect):
    name = "chat"
    id_prefix = "chatcmpl-"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = foreign.read_request(body, shapes.ChatRequest)
        last = request.messages[-1]
        continues = bool(request.continue_final_message or last.prefix or last.partial)
        if continues and last.role != "assistant":
            message = "To be continued, the last message must be the assistant's."
            raise invalid("continue_final_message", message)
        if body.get("add_generation_prompt") is False and not continues:
            raise unsupported("add_generation_prompt", "Use `continue_final_message`.")
        turns, toolbox = read_history(request.messages), Toolbox(request.tools or [])
        offer, wanted = toolbox.choose(request.tool_choice or "auto"), request.wanted()
        chat = Chat(
            messages=turns.messages,
            tools=offer.tools,
            tool_choice=offer.mode,
            required_tool=offer.required_tool,
            parallel_tool_calls=request.parallel_tool_calls is not False,
            response_schema=wanted.schema,
            template_variables=request.template_variables(),
            continue_last_message=continues,
            strict_response=wanted.strict,
            thinking_budget=request.reasoning_budget,
        )
        include_usage = bool(request.stream_options and request.stream_options.include_usage)
        return ValidRequest(
            model=request.model,
            input=chat,
            sampling=request.sampling(),
            writer=partial(ChatWriter, include_usage=include_usage, custom_names=toolbox.custom_names),
            stream=bool(request.stream),
            service_tier=request.service_tier,
            max_tokens=_max_tokens(request),
            stop=fields.stop_strings(request.stop),
            choices=request.n or 1,
            top_logprobs=fields.top_logprobs(request.logprobs, request.top_logprobs),
            prediction=_prediction(request.prediction),
            notes=(*turns.notes, *fields.left_out_note(toolbox.left_out), *foreign.unheeded_note(body)),
        )


def _max_tokens(request: shapes.ChatRequest) -> int | None:
    newer = request.token_limit(request.max_completion_tokens, "max_completion_tokens")
    return newer or request.token_limit(request.max_tokens, "max_tokens")


def _prediction(prediction: shapes.Prediction | None) -> str:
    content = prediction.content if prediction else ""
    return content if isinstance(content, str) else "".join(part.text for part in content)
