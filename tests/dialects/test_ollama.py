"""Ollama's API, read by the official client, and llama.cpp's `/infill`."""

import json
import re

import ollama
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from hosting.catalog.models import ServedModel
from hosting.dialects.ollama.names import registered
from hosting.dialects.ollama.reader import OllamaChatDialect
from inference.builds import Build, read_build
from inference.events import CallArguments, CallStart
from tests.api.servers import both_backends, both_servers
from tests.conformance.load import TEXT
from tests.dialects.support import PLAIN, TOO_LONG, WEATHER, as_sent, cue, events_of, written
from tests.support import tiny
from tests.support.asking import bearer
from tests.support.checkpoints import CASES
from tests.support.deployment import LOOPBACK
from tests.support.vision import noise, saved
from tests.support.waiting import eventually

TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": WEATHER}}]
GAP = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
# A script depends on the position alone, and the first starts after 32 tokens, of which GAP is three.
SIDES = {"input_prefix": "~" * 10, "prompt": "~" * 10, "input_suffix": "~" * 9}


def client_of(site, key=None):
    return ollama.Client(site.url, headers=bearer(key or site.key), timeout=120, **LOOPBACK)


@pytest.fixture
def llama(site):
    with client_of(site) as client:
        yield client


@pytest.fixture(scope="module")
def coder(site_in, checkpoints):
    """A code model, which goes on to another file when it has filled its gap."""
    site = site_in("embedded")
    case = {"id": "gap", "output": "return a + b<think>more"}
    folder = checkpoints.scripted("coder", "hermes", [case])
    path = folder / "tokenizer.json"
    text = path.read_text()
    names = ("<tool_call>", "</tool_call>", "<tool_response>", "<think>")
    for old, new in zip(names, (*GAP, "<|file_sep|>"), strict=True):
        text = text.replace(old, new)
    Tokenizer.from_str(text).save(str(path))
    site.run("models", "add", "coder", str(folder))
    yield site
    site.run("models", "remove", "coder")


def says(text):
    return [{"role": "user", "content": text}]


def read(**fields):
    return OllamaChatDialect().read({"model": "m", "messages": says("Hi")} | fields, None)


@both_backends
@pytest.mark.parametrize("case", ["plain", "text-around-calls", "parallel", "list-after-reasoning"])
def test_a_reply_is_chats_streamed_or_not(site, llama, client, case):
    request = {"messages": says(cue(case)), "tools": TOOLS}
    expected = client.chat.completions.create(model="hermes", **request)
    answer = expected.choices[0].message
    calls = [(each.function.name, json.loads(each.function.arguments)) for each in answer.tool_calls or []]
    for lines in (
        [llama.chat("hermes", **request)],
        list(llama.chat("hermes:latest", **request, stream=True)),
    ):
        said, last = [line.message for line in lines], lines[-1]
        assert "".join(each.content for each in said) == (answer.content or "")
        assert "".join(each.thinking or "" for each in said) == getattr(answer, "reasoning_content", "")
        made = [call.function for each in said for call in each.tool_calls or []]
        assert [(each.name, each.arguments) for each in made] == calls
        assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
        assert (last.done_reason, last.eval_count) == ("stop", expected.usage.completion_tokens)
        assert last.prompt_eval_count == expected.usage.prompt_tokens
        assert last.total_duration > last.eval_duration > 0
    assert last.model == "hermes:latest"


@both_servers
def test_a_stream_is_lines_of_json_and_leaves_a_record(site):
    response = site.http.post(f"{site.url}/api/generate", json={"model": "hermes", "prompt": cue("plain")})
    assert response.headers["content-type"] == "application/x-ndjson"
    assert "".join(json.loads(line)["response"] for line in response.text.split("\n")[:-1]) == PLAIN
    record = site.record(response.headers["x-request-id"])
    assert (record["api"], record["model"], record["status"]) == ("ollama_generate", "hermes", "completed")


@pytest.mark.parametrize("case", ["cut-in-second-call", "eos-inside-string"])
def test_half_a_call_is_text_and_cannot_be_run(llama, checkpoints, case):
    lengths = json.loads((checkpoints.family("hermes") / "scripts.json").read_text())
    (stated,) = (each for each in CASES["hermes"] if each["id"] == f"hermes-{case}")
    options = {"num_predict": lengths[stated["id"]] if "cut" in case else -1}
    message = llama.chat("hermes", says(cue(case)), tools=TOOLS, options=options).message
    assert len(message.tool_calls or []) == ("second" in case)
    assert re.match(r'\w+ \{"', message.content)


@pytest.mark.django_db
def test_arguments_stay_on_one_line_with_their_digits():
    writer, _ = written(read(tools=TOOLS), [CallStart("a", "get_weather"), CallArguments('{\n"n": 1.50\n}')])
    assert bytes(writer.whole().message.tool_calls[0].function.arguments) == b'{"n":1.50}'
    assert as_sent(writer.keep_alive())[0]["message"] == {"role": "assistant", "content": ""}


@pytest.mark.django_db
def test_options_format_and_thinking_reach_the_job():
    options = {"temperature": 0, "num_predict": 9.0, "repeat_penalty": 1.2, "stop": ["x"], "seed": 3}
    request = read(
        options=options | {"num_ctx": 8192.0, "mirostat": 0, "top_k": None}, format=WEATHER, think="low"
    )
    sampling, chat = request.sampling, request.input
    assert (sampling.temperature, sampling.repetition_penalty, sampling.seed) == (0, 1.2, 3)
    assert (request.max_tokens, request.stop, request.stream, request.notes) == (9, ("x",), True, ())
    assert (chat.response_schema, chat.template_variables["reasoning_effort"]) == (WEATHER, "low")
    assert read(format="json").input.response_schema == {"type": "object"}
    assert read(format="", think=False).input.template_variables["enable_thinking"] is False
    assert read(options={"seed": -1}).sampling.seed != read(options={"seed": -1}).sampling.seed


@pytest.mark.django_db
def test_results_find_their_calls_by_name():
    calls = [{"function": {"name": name, "arguments": {}}} for name in "aba"]
    results = [{"role": "Tool", "tool_name": name} for name in "baa"]
    asked, *answers = read(
        messages=[{"role": "assistant", "thinking": "Hm.", "tool_calls": calls}, *results]
    ).input.messages
    first, second, third = (call.id for call in asked.tool_calls)
    assert (asked.reasoning, [each.tool_call_id for each in answers]) == ("Hm.", [second, first, third])


@pytest.mark.django_db
def test_a_name_is_found_with_or_without_its_tag():
    ServedModel.objects.create(name="kept:latest", source="/a")
    names = ("kept", "kept:latest", "other:latest", "other:7b", "\0")
    assert list(map(registered, names)) == ["kept:latest", "kept:latest", "other", "other:7b", "\0"]


def test_a_format_is_enforced_with_the_template_or_without(llama):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    for raw in (False, True):
        reply = llama.generate("smollm", "Is it?", format=schema, raw=raw, options={"temperature": 0})
        assert json.loads(reply.response) in ({"ok": True}, {"ok": False})


def test_a_raw_prompt_is_continued_with_its_logprobs(llama):
    reply = llama.generate("firehose", "~" * 32, raw=True, options={"num_predict": 3}, logprobs=True)
    assert (reply.response, reply.done_reason) == (" ".join(TEXT.split(" ")[:3]), "length")
    assert "".join(entry.token for entry in reply.logprobs) == reply.response


def test_a_picture_is_seen_or_refused_by_its_place(llama):
    picture, options = saved(noise(1)), {"num_predict": 1}
    blind = llama.generate("eyes", "What?", options=options).prompt_eval_count
    seen = llama.generate("eyes", "What?", images=[picture], options=options).prompt_eval_count
    turn = {"role": "user", "content": "What?", "images": [picture]}
    assert llama.chat("eyes", [turn], options=options).prompt_eval_count == seen > blind
    with pytest.raises(ollama.ResponseError, match=r"messages\[0\].images\[0\].*reads text only"):
        llama.chat("hermes", [turn])


def test_vectors_are_those_of_the_embeddings_api(llama, client):
    expected = [each.embedding for each in client.embeddings.create(model="minilm", input=["a", "b"]).data]
    assert llama.embed("minilm:latest", ["a", "b"]).embeddings == expected
    assert llama.embeddings("minilm", "a").embedding == pytest.approx(expected[0], abs=1e-4)
    assert len(llama.embed("minilm", "word " * 600, dimensions=8).embeddings[0]) == 8
    assert llama.embed("minilm", []).embeddings == llama.embeddings("minilm", "").embedding == []
    with pytest.raises(ollama.ResponseError, match="tokens"):
        llama.embed("minilm", "word " * 600, truncate=False)


def test_an_empty_request_loads_a_model_and_nobody_unloads_it_for_others(llama):
    assert llama.generate("hermes").done_reason == llama.chat("hermes").done_reason == "load"
    llama.generate("hermes", cue("plain"))
    assert llama.generate("hermes", keep_alive=0).done_reason == "unload"
    (loaded,) = (each for each in llama.ps().models if each.model == "hermes:latest")
    assert loaded.size_vram > 0
    assert loaded.context_length > 0


def test_a_key_sees_only_its_models(site):
    with client_of(site, site.new_key(key_allowed_models=["minilm"])) as llama:
        assert [each.model for each in llama.list().models] == ["minilm:latest"]
        assert {each.model for each in llama.ps().models} <= {"minilm:latest"}
        assert llama.show("minilm").capabilities == ["embedding"]
        for ask in (llama.show, llama.chat):
            with pytest.raises(ollama.ResponseError) as refusal:
                ask("hermes")
            assert refusal.value.status_code == 404


def test_the_list_and_a_description_have_what_editors_read(coder):
    def get(route):
        return coder.http.get(f"{coder.url}/api/{route}").json()

    def show(name):
        return coder.http.post(f"{coder.url}/api/show", json={"name": name}).json()

    assert tuple(map(int, get("version")["version"].split("."))) >= (0, 6, 4)
    for model in get("tags")["models"]:
        assert ":" in model["name"] == model["model"]
        assert [type(model[name]) for name in ("modified_at", "size", "digest")] == [str, int, str]
        assert {
            type(model["details"][name])
            for name in ("format", "family", "parameter_size", "quantization_level")
        } == {str}
    shown, context = show("coder:latest"), coder.http.get("models/coder").json()["context_length"]
    assert shown["model_info"][shown["model_info"]["general.architecture"] + ".context_length"] == context
    assert shown["parameters"] == f"num_ctx {context}"
    assert (".Suffix" in shown["template"], ".Suffix" in show("hermes")["template"]) == (True, False)
    assert show("hermes")["capabilities"] == ["completion", "tools", "thinking"]
    assert "vision" in show("eyes")["capabilities"]
    assert re.fullmatch(r"[\d.]+[KM]", eventually(lambda: show("coder")["details"]["parameter_size"]))


@pytest.mark.parametrize("route", ["tags", "ps", "version"])
def test_head_tells_whether_the_server_is_up(site, route):
    response = site.http.head(f"{site.url}/api/{route}")
    assert (response.status_code, response.content) == (200, b"")


@pytest.mark.parametrize("quantized", [False, True])
def test_parameters_are_counted_alike_however_they_are_packed(checkpoints, quantized):
    weights = load_file(tiny.build(checkpoints, "attention") / "model.safetensors")
    build = read_build(tiny.build(checkpoints, "attention", quantized=quantized))
    assert build == Build("llama", sum(each.size for each in weights.values()), 4 * quantized, 32)


@pytest.mark.parametrize(
    ("method", "route", "body", "status", "words"),
    [
        ("POST", "pull", {"model": "hermes"}, 400, "russet models"),
        ("DELETE", "delete", None, 400, "russet models"),
        ("GET", "absent", None, 404, "no route"),
        ("GET", "chat", None, 405, "POST"),
        ("POST", "chat", {"messages": says("Hi")}, 400, "`model` is required"),
        ("POST", "chat", {"model": "hermes", "messages": says(TOO_LONG)}, 400, "context"),
        ("POST", "chat", {"model": "hermes", "options": [1]}, 400, "`options`"),
        ("POST", "chat", {"model": "hermes", "options": {"mirostat": 2}}, 400, "`mirostat`"),
        ("POST", "generate", {"model": "hermes", "prompt": "a", "context": [1]}, 400, "`context`"),
        ("POST", "generate", {"model": "hermes", "prompt": "a", "suffix": "b"}, 400, "fill-in-the-middle"),
        ("POST", "embed", {"model": "hermes", "input": "a"}, 400, "hermes"),
    ],
)
def test_an_error_has_ollamas_shape(site, method, route, body, status, words):
    response = site.http.request(method, f"{site.url}/api/{route}", json=body)
    assert (response.status_code, list(response.json())) == (status, ["error"])
    assert words in response.json()["error"]


@pytest.mark.parametrize("route", ["version", "tags", "ps"])
def test_no_route_answers_a_wrong_key(site, route):
    response = site.http.get(f"{site.url}/api/{route}", headers=bearer("rsk_wrong"))
    assert (response.status_code, type(response.json()["error"])) == (401, str)


def test_a_gap_is_filled_by_the_only_model_that_can(coder):
    def infill(**fields):
        return coder.http.post(f"{coder.url}/infill", json=SIDES | fields)

    whole = infill().json()
    assert (whole["content"], whole["model"], whole["stop_type"]) == ("return a + b", "coder", "eos")
    assert whole["timings"]["predicted_n"] == whole["tokens_predicted"]
    *pieces, last = events_of(infill(stream=True, stop=[" +"], n_indent=4))
    assert ("".join(each["content"] for each in pieces), any(each["stop"] for each in pieces)) == (
        "return a",
        False,
    )
    assert (last["stop"], last["stop_type"], last["stopping_word"]) == (True, "word", " +")
    extra = infill(n_predict=0, input_extra=[{"filename": "a.py", "text": "x"}]).json()
    assert (extra["content"], extra["stop_type"], extra["tokens_evaluated"] > 32) == ("", "limit", True)
    assert infill(model="hermes").json()["error"]["param"] == "input_suffix"
    with client_of(coder) as llama:
        assert llama.generate("coder", "~" * 20, suffix="~" * 9).response == "return a + b"


def test_a_key_with_no_code_model_is_told_to_name_one(site):
    key = site.new_key(key_allowed_models=["hermes", "firehose"])
    response = site.http.post(f"{site.url}/infill", json=SIDES, headers=bearer(key))
    assert (response.status_code, response.json()["error"]["param"]) == (400, "model")
