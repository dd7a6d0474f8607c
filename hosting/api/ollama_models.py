"""How Ollama's API lists and describes models: `/api/version`, `tags`, `ps` and `show`."""

import hashlib
from datetime import UTC, datetime

from msgspec import Struct, to_builtins
from msgspec.structs import asdict
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.model_capabilities import capabilities_of
from hosting.api.model_list import usable_models
from hosting.catalog.models import ServedModel
from hosting.dialects import fields
from hosting.dialects.ollama.names import registered, tagged
from hosting.gateway.dialect import Json
from hosting.gateway.lookup import find_model
from hosting.gateway.service import gateway
from hosting.transport.bodies import validate
from hosting.transport.operations import Operation
from hosting.transport.views import ApiView
from inference.status import Files

# Clients switch features on by Ollama's version, so this is one whose API is served here, and not Russet's.
OLLAMA_VERSION = "0.15.0"
# No client decides when a model is unloaded, and clients need a date.
_NEVER = datetime(2200, 1, 1, tzinfo=UTC)
# Clients search a template for its variables. Continue completes code only if it finds `.Suffix`.
_VARIABLES = {"completion": "{{ .System }}{{ .Prompt }}", "tools": "{{ .Tools }}", "insert": "{{ .Suffix }}"}
_DEFAULTS = {name: name for name in ("temperature", "top_k", "top_p", "min_p")} | {
    "num_predict": "max_tokens"
}


class OllamaVersion(Struct):
    version: str


class OllamaDetails(Struct):
    """What is not known is empty, since Zed needs every field."""

    family: str
    families: list[str]
    quantization_level: str
    parameter_size: str
    parent_model: str = ""
    format: str = "safetensors"


class OllamaModel(Struct):
    name: str
    model: str
    modified_at: datetime
    size: int
    digest: str
    details: OllamaDetails
    capabilities: list[str]


class OllamaLoadedModel(OllamaModel):
    size_vram: int
    context_length: int
    expires_at: datetime = _NEVER


class OllamaModels(Struct):
    models: list[OllamaModel]


class OllamaLoadedModels(Struct):
    models: list[OllamaLoadedModel]


class OllamaShowRequest(Struct):
    model: fields.ModelName


class OllamaShown(Struct):
    modelfile: str
    parameters: str
    template: str
    details: OllamaDetails
    model_info: dict[str, str | int]
    capabilities: list[str]
    modified_at: datetime


class OllamaVersionView(ApiView):
    operations = {"get": Operation("ollamaVersion", "The version of Ollama's API", OllamaVersion)}

    def get(self, request: Request) -> Response:
        return Response(to_builtins(OllamaVersion(OLLAMA_VERSION)))


class OllamaTagsView(ApiView):
    operations = {"get": Operation("ollamaTags", "List the models that you may use", OllamaModels)}

    def get(self, request: Request) -> Response:
        models = [each for model, names in usable_models(self.caller) for each in _listed(model, *names)]
        return Response(to_builtins(OllamaModels(models)))


class OllamaLoadedView(ApiView):
    operations = {"get": Operation("ollamaLoaded", "List those of them that are loaded", OllamaLoadedModels)}

    def get(self, request: Request) -> Response:
        hosts, loaded = gateway.hosts(), []
        for model, names in usable_models(self.caller):
            copies = filter(None, (host.copy_of(model.spec) for host in hosts))
            if copy := next((copy for copy in copies if copy.state == "ready"), None):
                sizes: Json = {"size": copy.weights_bytes, "size_vram": copy.weights_bytes}
                loaded += [
                    OllamaLoadedModel(**asdict(each) | sizes, context_length=copy.context_length or 0)
                    for each in _listed(model, *names)
                ]
        return Response(to_builtins(OllamaLoadedModels(loaded)))


class OllamaShowView(ApiView):
    operations = {"post": Operation("ollamaShow", "Describe a model", OllamaShown, OllamaShowRequest)}

    def post(self, request: Request) -> Response:
        body = self.body()
        name = validate({"model": body.get("model") or body.get("name")}, OllamaShowRequest).model
        model = find_model(registered(name), self.caller).model
        (listed,), context, build = _listed(model, name), model.traits.context_length, _files(model).build
        family = listed.details.family
        values = {"num_ctx": context} | {own: getattr(model, field) for own, field in _DEFAULTS.items()}
        parameters = [f"{own} {value}" for own, value in values.items() if value is not None]
        info = {
            "general.architecture": family,
            "general.basename": name.removesuffix(":latest"),
            "general.parameter_count": build.parameters,
            f"{family}.context_length": context,
            f"{family}.embedding_length": build.width,
        }
        shown = OllamaShown(
            modelfile="".join((f"FROM {listed.name}\n", *(f"PARAMETER {line}\n" for line in parameters))),
            parameters="\n".join(parameters),
            template="".join(_VARIABLES.get(each, "") for each in listed.capabilities),
            details=listed.details,
            model_info={key: value for key, value in info.items() if value and isinstance(value, str | int)},
            capabilities=listed.capabilities,
            modified_at=listed.modified_at,
        )
        return Response(to_builtins(shown))


def _listed(model: ServedModel, *names: str) -> list[OllamaModel]:
    traits, files, spec = model.traits, _files(model), model.spec
    can = capabilities_of(model, traits)
    flags = {
        "completion": can.completion_chat,
        "tools": can.function_calling,
        "insert": traits.fills_gaps,
        "vision": can.vision,
        "thinking": can.reasoning,
        "embedding": can.embeddings,
    }
    family, bits = files.build.family or "unknown", files.build.bits
    details = OllamaDetails(family, [family], f"Q{bits}" if bits else "", _in_short(files.build.parameters))
    size = files.weights_bytes or model.plan.weights_bytes
    digest = hashlib.sha256(f"{spec.version}{model.served_revision or ''}".encode()).hexdigest()
    capabilities = [name for name, is_able in flags.items() if is_able]
    return [
        OllamaModel(name, name, model.created_at, size, digest, details, capabilities)
        for name in map(tagged, names)
    ]


def _files(model: ServedModel) -> Files:
    """As the host that has most of them says."""
    version = model.spec.version
    found = (host.files[version] for host in gateway.hosts() if version in host.files)
    return max(found, key=lambda files: files.weights_bytes, default=Files())


def _in_short(parameters: int) -> str:
    """As Ollama writes it: 8.2B, 134.52M."""
    if parameters >= 10**9:
        return f"{parameters / 10**9:.1f}B"
    if parameters >= 10**6:
        return f"{parameters / 10**6:.2f}M"
    return f"{parameters / 10**3:.0f}K" if parameters else ""
