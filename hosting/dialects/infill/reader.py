"""Translates a request to fill a gap."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.catalog.models import ServedModel
from hosting.core.errors import invalid
from hosting.dialects import fields, foreign
from hosting.dialects.infill.shapes import InfillRequest
from hosting.dialects.infill.writer import InfillWriter
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.gateway.lookup import text_models
from inference.jobs import RawPrompt

MAX_NAMED_MODELS = 5


class InfillDialect(Dialect):
    name = "infill"
    id_prefix = "infill-"
    params = {"messages": "input_prefix", "prompt": "input_prefix", "suffix": "input_suffix"}

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        body = foreign.without_unset_seed(
            body | ({} if str(body.get("model") or "").strip() else {"model": None})
        )
        request = foreign.read_request(body, InfillRequest)
        gap = RawPrompt(
            request.input_prefix + (request.prompt or ""),
            request.input_suffix,
            files=tuple((file.filename or "file", file.text) for file in request.input_extra or ()),
            response_schema=request.wanted().schema,
        )
        stop = fields.stop_strings(request.stop)
        return ValidRequest(
            model=request.model or _only_model(caller),
            input=gap,
            sampling=request.sampling(),
            writer=partial(InfillWriter, stop=stop),
            stream=bool(request.stream),
            service_tier=request.service_tier,
            max_tokens=request.token_limit(request.n_predict, "n_predict", may_be_zero=True),
            stop=stop,
            count_only=request.n_predict == 0,
            notes=foreign.unheeded_note(body),
        )


def _only_model(caller: Caller) -> str:
    """llama.cpp serves one model, so its clients name none."""
    models = [each.served for each in ServedModel.objects.filter(name__in=text_models(caller))]
    if len(models) > 1:  # Reading their files is worth it only now.
        models = [model for model in models if model.traits.fills_gaps is not False]
    if len(models) == 1:
        return models[0].name
    names = ", ".join(model.name for model in models[:MAX_NAMED_MODELS]) or "none"
    message = (
        f"`model` is required, since you may use {len(models)} that can fill in the middle ({names}). "
        "Name one, or use a key that has only one."
    )
    raise invalid("model", message)
