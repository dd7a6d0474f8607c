"""Translates a transcription's form."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.core.errors import invalid, unsupported
from hosting.dialects.transcriptions.shapes import TranscriptionForm
from hosting.dialects.transcriptions.writer import TranscriptWriter
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.transport.bodies import validate
from hosting.transport.forms import Form
from inference.jobs import Sampling, Transcribe

_LISTS = ("timestamp_granularities", "keywords", "languages")
_IN_ANY_CASE = ("response_format", "timestamp_granularities", "stream")
_NO_SPEAKERS = "Speech models here do not tell speakers apart. Ask for `verbose_json`, which has the times."
_REFUSED = {
    "include": "Ask for `verbose_json`, whose segments have `avg_logprob`.",
    "known_speaker_names": _NO_SPEAKERS,
    "known_speaker_references": _NO_SPEAKERS,
}


def body_of(form: Form) -> Json:
    """Clients write a list's items as `name[]`, `name[0]` or `name`, and leave unset fields empty."""
    body: Json = {"file": bytes(form.unread)}
    for key, given in form.fields:
        name, value = key.partition("[")[0], given.strip()
        value = value.lower() if name in _IN_ANY_CASE else value
        if value and name in _LISTS:
            body.setdefault(name, []).extend(filter(None, map(str.strip, value.split(","))))
        elif value:
            body.setdefault(name, value)
    return body


class TranscriptionsDialect(Dialect):
    name = "transcriptions"
    id_prefix = "transcr-"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        _refuse_unsupported(body)
        request = validate(body | {"file": ""}, TranscriptionForm, strict=False)
        if not body["file"]:
            raise invalid("file", "`file` is empty. Send a recording.")
        words = "word" in request.timestamp_granularities
        if words and request.response_format != "verbose_json":
            raise invalid(
                "timestamp_granularities", "Words' times need `response_format` to be `verbose_json`."
            )
        if request.stream and request.response_format not in ("json", "text"):
            raise invalid(
                "stream", "A stream holds only text. Set `response_format` to `json`, or do not stream."
            )
        prompt = " ".join(filter(None, (", ".join(request.keywords), request.prompt)))
        language = request.language or next(iter(body.get("languages", ())), "")
        ignored = "`chunking_strategy` was ignored: the model itself cuts a recording between phrases."
        return ValidRequest(
            model=request.model,
            input=Transcribe(body["file"], language, prompt, words),
            # The seed is fixed, so that the same file gets the same transcript.
            sampling=Sampling(seed=0, temperature=request.temperature),
            writer=partial(TranscriptWriter, format=request.response_format, with_words=words),
            stream=request.stream,
            service_tier=request.service_tier,
            notes=(ignored,) if body.get("chunking_strategy", "auto") != "auto" else (),
        )


def _refuse_unsupported(body: Json) -> None:
    for name in _REFUSED.keys() & body.keys():
        raise unsupported(name, _REFUSED[name])
    if body.get("response_format") == "diarized_json":
        raise unsupported("response_format", _NO_SPEAKERS)
    if len(body.get("languages", ())) > 1:
        raise unsupported("languages", "Name one `language`, or none to have the model tell it.")
