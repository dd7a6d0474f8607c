"""What evaluation tools use: a scored echo, `max_tokens: 0`, and the tokenizer's routes."""

import pytest
from transformers import AutoTokenizer

from tests.api.servers import both_backends
from tests.support.asking import bearer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The SDK calls this API legacy.

TEXT = "Café au lait ☕ is hot."
MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def tokenizer(checkpoints):
    return AutoTokenizer.from_pretrained(checkpoints.family("hermes"))


def post(site, route, **body):
    return site.http.post(f"{site.url}/{route}", json={"model": "hermes"} | body).json()


@both_backends
def test_an_echo_is_scored_whole_and_streamed_alike(site, tokenizer):
    request = {"model": "hermes", "prompt": TEXT, "echo": True, "logprobs": 2, "temperature": 0}
    ids, client = tokenizer.encode(TEXT), site.client()
    for max_tokens in (0, 2):
        whole = client.completions.create(**request, max_tokens=max_tokens, extra_body={"ignore_eos": True})
        (choice,) = whole.choices
        scores = choice.logprobs
        assert (whole.usage.completion_tokens, choice.finish_reason) == (max_tokens, "length")
        assert len(scores.tokens) == len(ids) + max_tokens
        assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
        assert all(value <= 0 for value in scores.token_logprobs[1:])
        assert scores.text_offset[len(ids) - 1] == len(TEXT) - len(scores.tokens[len(ids) - 1])
        assert choice.text.startswith(TEXT)
        assert site.record(whole.id)["prompt_tokens"] == len(ids)

        stream = client.completions.create(
            **request, max_tokens=max_tokens, stream=True, extra_body={"ignore_eos": True}
        )
        parts = [chunk.choices[0] for chunk in stream if chunk.choices[0].logprobs]
        assert "".join(part.text for part in parts) == choice.text
        assert [offset for part in parts for offset in part.logprobs.text_offset] == scores.text_offset
        assert parts[-1].finish_reason == "length"


@pytest.mark.parametrize("stream", [False, True])
def test_lists_of_token_ids_are_echoed_as_text(site, tokenizer, stream):
    prompts = [tokenizer.encode(TEXT), tokenizer.encode("Hi")]
    reply = site.client().completions.create(
        model="hermes", prompt=prompts, echo=True, max_tokens=0, stream=stream
    )
    choices = [
        choice for part in (reply if stream else [reply]) for choice in part.choices if choice.finish_reason
    ]
    assert sorted((each.index, each.text, each.logprobs) for each in choices) == [
        (0, TEXT, None),
        (1, "Hi", None),
    ]


@both_backends
def test_text_goes_to_tokens_and_back(site, tokenizer):
    ids = tokenizer.encode(TEXT)
    reply = post(site, "tokenize", prompt=TEXT, return_token_strs=True)
    assert (reply["tokens"], reply["count"]) == (ids, len(ids))
    assert reply["token_strs"] == tokenizer.convert_ids_to_tokens(ids)
    assert reply["max_model_len"] > 1000
    assert post(site, "detokenize", tokens=ids) == {"prompt": TEXT}
    assert post(site, "tokenize", prompt="", add_special_tokens=False)["tokens"] == []


@pytest.mark.parametrize("opens", [True, False])
def test_a_chat_is_tokenized_through_its_template(site, tokenizer, opens):
    text = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=opens, tokenize=False)
    reply = post(site, "tokenize", messages=MESSAGES, add_generation_prompt=opens)
    assert reply["tokens"] == tokenizer.encode(text, add_special_tokens=False)


def test_a_key_with_one_model_need_not_name_it(site, tokenizer):
    headers = bearer(site.new_key(key_allowed_models=["hermes"]))
    assert (
        site.http.get(f"{site.url}/tokenizer_info", headers=headers).json()["eos_token"]
        == tokenizer.eos_token
    )
    assert site.http.post(f"{site.url}/tokenize", json={"prompt": "a"}, headers=headers).json()["count"] == 1


@pytest.mark.parametrize(
    ("route", "body", "param"),
    [
        ("tokenize", {}, "prompt"),
        ("tokenize", {"prompt": "a", "model": None}, "model"),
        ("tokenize", {"messages": []}, "messages"),
        ("detokenize", {"tokens": [2**30]}, "tokens"),
        ("detokenize", {"tokens": [-1]}, "tokens[0]"),
    ],
)
def test_bad_input_is_refused_by_name(site, route, body, param):
    assert post(site, route, **body)["error"]["param"] == param


def test_what_the_runner_could_not_do_as_asked_is_on_the_record(site):
    schema = {"type": "array", "uniqueItems": True}
    named = {"name": "list", "schema": schema, "strict": False}
    chat = post(
        site,
        "v1/chat/completions",
        messages=MESSAGES,
        max_tokens=1,
        response_format={"type": "json_schema", "json_schema": named},
    )
    response = post(
        site,
        "v1/responses",
        input="Hi",
        max_output_tokens=1,
        text={"format": {"type": "json_schema"} | named},
    )
    for reply in (chat, response):
        assert "uniqueItems" in str(site.record(reply["id"])["notes"])
