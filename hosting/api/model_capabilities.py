"""What a model can do, in the shapes that clients of other servers read."""

from msgspec import Struct

from hosting.catalog.models import ServedModel
from hosting.gateway.pictures import none_reads_pictures
from hosting.gateway.service import gateway
from inference.traits import Traits

_SAMPLING = (
    *("max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "logit_bias", "logprobs"),
    *("top_logprobs", "presence_penalty", "frequency_penalty", "repetition_penalty"),
)
_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")
_SCHEMAS = ("response_format", "structured_outputs")
_REASONING = ("reasoning", "reasoning_effort", "thinking_budget")


class Support(Struct, frozen=True):
    supported: bool


_NO = Support(False)


class EffortSupport(Struct):
    supported: bool
    low: Support
    medium: Support
    high: Support
    xhigh: Support
    max: Support


class ThinkingTypes(Struct):
    adaptive: Support
    enabled: Support
    between_tools: Support
    disabled: Support


class ThinkingSupport(Struct):
    supported: bool
    types: ThinkingTypes


class ServerTools(Struct, frozen=True):
    supported: bool
    web_search: Support
    code_execution: Support


class Capabilities(Struct):
    """Mistral's flags, and Anthropic's objects."""

    completion_chat: bool
    function_calling: bool
    reasoning: bool
    vision: bool
    embeddings: bool
    rerank: bool
    audio_transcription: bool
    pdf_input: Support
    image_input: Support
    structured_outputs: Support
    thinking: ThinkingSupport
    effort: EffortSupport
    server_tools: ServerTools = ServerTools(False, _NO, _NO)
    async_tools: Support = _NO
    batch: Support = _NO  # Anthropic's API for batches, which is not OpenAI's.
    citations: Support = _NO
    code_execution: Support = _NO
    context_management: Support = _NO


class Architecture(Struct):
    input_modalities: list[str]
    output_modalities: list[str]


def capabilities_of(model: ServedModel, traits: Traits) -> Capabilities:
    """Every model that replies can be given schemas. Any effort is taken for the nearest known."""
    reasons = bool(traits.reasons)
    replies, thinks = Support(model.generates), Support(reasons)
    sees = model.kind == "vision" and (bool(model.upstream) or not none_reads_pictures(gateway.hosts()))
    return Capabilities(
        completion_chat=model.generates,
        function_calling=model.generates and not traits.refuses_tools,
        reasoning=reasons,
        vision=sees,
        embeddings=model.kind == "embedding",
        rerank=model.kind == "reranker",
        audio_transcription=model.kind == "speech",
        pdf_input=Support(model.generates and not model.upstream),
        image_input=Support(sees),
        structured_outputs=replies,
        thinking=ThinkingSupport(reasons, ThinkingTypes(thinks, thinks, replies, replies)),
        effort=EffortSupport(reasons, *[thinks] * 5),
    )


def architecture_of(can: Capabilities) -> Architecture:
    if can.audio_transcription:
        return Architecture(["audio"], ["text"])
    output = "embeddings" if can.embeddings else "rerank" if can.rerank else "text"
    return Architecture(["text", "image"] if can.vision else ["text"], [output])


def parameters_of(can: Capabilities) -> list[str]:
    tools, reasoning = _TOOLS if can.function_calling else (), _REASONING if can.reasoning else ()
    return [*_SAMPLING, *tools, *_SCHEMAS, *reasoning] if can.completion_chat else []
