"""Pictures in the engine, held to mlx-vlm's own pass over the whole prompt."""

import json
import shutil
import sys

import mlx.core as mx
import pytest
from django.core.exceptions import ValidationError
from PIL import Image
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from hosting.catalog.registration import register
from inference.capabilities import offered
from inference.checkpoints import SourceError, fetch_model
from inference.events import Accepted, CallStart
from inference.jobs import Chat, Message, Tool, ToolCall
from inference.runner.decoding.pace import Pace
from inference.runner.prompts.pictures.processor import Processor
from tests.runner.rigs import Process, Rig, assert_same_output, resumed
from tests.runner.speculating import speculating
from tests.support import vision
from tests.support.vision import message, noise

ONE, OTHER, TALL = noise(1), noise(2), noise(3, (48, 112))
FILLER = "The quick brown fox. " * 6  # Longer than a sliding window.


@pytest.fixture(params=vision.LAYOUTS)
def folder(request, checkpoints):
    return vision.build(checkpoints, request.param)


@pytest.fixture
def qwen(checkpoints):
    """Recurrent layers, and positions of its own: the layout with the most to get wrong."""
    return vision.build(checkpoints, "qwen3_5")


@pytest.fixture
def encoded(monkeypatch):
    """The pictures that went to an encoder."""
    seen, inputs = [], Processor.inputs
    monkeypatch.setattr(
        Processor, "inputs", lambda self, picture: seen.append(picture) or inputs(self, picture)
    )
    return seen


def submit(rig, *messages, max_tokens=6, **fields):
    return rig.submit(Chat(messages), max_tokens=max_tokens, top_logprobs=0, sampling=rig.endless, **fields)


def ask(rig, *messages, **fields):
    return rig.finish(submit(rig, *messages, **fields))[0]


def run_tersely(rig, chat):
    """Under a grammar, a random model would think or write white space for ever."""
    spelled = enumerate(map(rig.prompter.token_bytes, range(rig.prompter.vocabulary_size)))
    bias = {token: -50.0 for token, text in spelled if text.isspace() or text == b"<think>"}
    return rig.run(chat, max_tokens=100, top_logprobs=0, sampling={"logit_bias": bias})


def keep_global_layers_causal(gemma4):
    """As transformers has it. mlx-vlm lets a picture's tokens see each other in every layer."""
    make_masks = gemma4._make_masks

    def masks(*arguments):
        made = zip(gemma4.layers, make_masks(*arguments), strict=True)
        return ["causal" if layer.layer_type == "full_attention" else mask for layer, mask in made]

    gemma4._make_masks = masks


def assert_as_mlx_vlm(folder, reply, *parts):
    """Its template, processor and model, with no cache."""
    from mlx_vlm.utils import load_model, load_processor, process_inputs

    model, processor = load_model(folder), load_processor(folder, add_detokenizer=False)
    if model.config.model_type == "gemma4":
        keep_global_layers_causal(model.language_model.model)
    content = [{"type": "text", "text": x} if isinstance(x, str) else {"type": "image"} for x in parts]
    text = processor.tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
    )
    inputs = dict(process_inputs(processor, [text], [x for x in parts if not isinstance(x, str)]))
    prompt = inputs.pop("input_ids")[0].tolist()
    assert reply.of(Accepted)[0].prompt_tokens == len(prompt)
    tokens = mx.array([prompt + reply.tokens[:-1]])
    del inputs["attention_mask"]
    if "mm_token_type_ids" in inputs:
        inputs["mm_token_type_ids"] = mx.pad(
            inputs["mm_token_type_ids"], [(0, 0), (0, len(reply.tokens) - 1)]
        )
    logits = model(tokens, inputs.pop("pixel_values"), mask=None, **inputs).logits[0, len(prompt) - 1 :]
    logprobs = logits - mx.logsumexp(logits, axis=-1, keepdims=True)
    expected = [logprobs[index, token].item() for index, token in enumerate(reply.tokens)]
    assert [step.logprob.logprob for step in reply.steps] == pytest.approx(expected, abs=5e-4)


def test_a_reply_is_that_of_mlx_vlm_in_chunks_in_a_batch_and_alone(folder, monkeypatch):
    monkeypatch.setattr(Pace, "chunk", lambda *_: 11)
    monkeypatch.setattr("inference.runner.decoding.prefill.SHORT_PROMPT", 0)
    rig = Rig(folder)
    two, one = (FILLER, ONE, "or", TALL, "Which?"), (OTHER, "What?")

    neighbour = submit(rig, Message("user", "Hello"), max_tokens=200, owner="cy")
    replies = rig.finish(submit(rig, message(*two)), submit(rig, message(*one), owner="bob"))

    assert not neighbour.ended
    assert_as_mlx_vlm(folder, replies[0], *two)
    assert_as_mlx_vlm(folder, replies[1], *one)
    monkeypatch.undo()
    assert_same_output(ask(Rig(folder), message(*two)), replies[0])


def test_a_picture_in_the_history_is_encoded_once(folder, encoded):
    rig = Rig(folder)
    first = message(FILLER, ONE, "What?")
    later = (first, Message("assistant", "A fox."), message(TALL, "And this?"))

    ask(rig, first)
    warm = ask(rig, *later)
    ask(rig, *later[:2], message(TALL, "Another question"))

    assert [picture.data for picture in encoded] == [vision.saved(ONE), vision.saved(TALL)]
    assert_same_output(warm, ask(Rig(folder), *later))


def test_two_pictures_of_one_size_are_never_confused_in_memory_or_on_disk(qwen, tmp_path, encoded):
    one, other = (message(FILLER, picture, 6 * FILLER) for picture in (ONE, OTHER))
    expected = [ask(Rig(qwen), each) for each in (one, other)]
    assert expected[0].steps[0].logprob != expected[1].steps[0].logprob

    rig = Rig(qwen, home=tmp_path)
    ask(rig, one)
    rig.engine.close()
    rig = Rig(qwen, home=tmp_path)
    encoded.clear()

    assert_same_output(ask(rig, one), expected[0])
    assert not encoded
    assert_same_output(ask(rig, other), expected[1])


def test_low_detail_is_another_picture_to_the_cache_and_skips_tiling(checkpoints):
    rig = Rig(vision.build(checkpoints, "idefics3"))
    usual, low = (ask(rig, message(ONE, "What?", low_detail=low)) for low in (False, True))
    assert low.of(Accepted)[0].prompt_tokens < usual.of(Accepted)[0].prompt_tokens
    assert low.cached_tokens < 8


def test_a_reply_goes_on_after_failover(qwen):
    whole = ask(Rig(qwen), message(TALL, "What?"), max_tokens=10)
    rest = Rig(qwen).run(resumed(whole.job, whole.steps[:4]))
    del whole.events[2:6]
    assert_same_output(rest, whole)


def test_a_reply_goes_on_after_a_pause(qwen):
    rig = Rig(qwen, batch_size=1)
    paused = submit(rig, message(TALL, "What?"), max_tokens=10, flex=True)
    rig.until(lambda: paused.steps)
    ask(rig, Message("user", "Hello"), owner="bob")
    assert not paused.ended
    assert_same_output(rig.finish(paused)[0], ask(Rig(qwen), message(TALL, "What?"), max_tokens=10))


def test_drafts_are_checked_at_the_positions_after_a_picture(qwen):
    schema = {"const": "The quick brown fox. The quick brown fox."}
    chat = Chat((message(TALL, "What?"),), response_schema=schema)
    fast, slow = (run_tersely(Rig(qwen, speculate=on), chat) for on in (True, False))
    assert json.loads(fast.text) == schema["const"]
    assert any(step.drafted for step in fast.steps)
    assert_same_output(fast, slow)


def test_a_draft_model_changes_no_reply_to_a_picture(qwen):
    drafting = speculating(qwen, spec={"draft": str(qwen)})
    assert drafting.model.draft
    assert_same_output(*(ask(rig, message(TALL, "What?")) for rig in (drafting, Rig(qwen))))


def test_quantized_kv_stays_close(qwen):
    exact, rounded = (
        ask(Rig(qwen, {"kv_bits": bits}), message(TALL, "?"), max_tokens=2) for bits in (None, 8)
    )
    assert [x.logprob.logprob for x in rounded.steps] == pytest.approx(
        [x.logprob.logprob for x in exact.steps], abs=0.05
    )


def test_a_tools_picture_is_shown_and_a_call_can_follow(qwen, encoded):
    tool = Tool("look", parameters={"type": "object", "properties": {}, "additionalProperties": False})
    call = Message("assistant", tool_calls=(ToolCall("a", "look", "{}"),))
    messages = (Message("user", "Look"), call, message("Here:", ONE, role="tool", tool_call_id="a"))
    reply = run_tersely(Rig(qwen), Chat(messages, (tool,), "required", "look"))
    assert [part.name for part in reply.parts(CallStart)] == ["look"]
    assert len(encoded) == 1


def test_running_replies_move_while_a_picture_is_encoded(qwen):
    rig = Rig(qwen, speculate=False)
    running = submit(rig, Message("user", "Hello"), max_tokens=2000, owner="bob")
    rig.until(lambda: running.steps)
    looking = submit(rig, message(ONE))
    rig.until(lambda: rig.model.encoder._current and rig.model.encoder._current())
    before = len(running.steps)
    rig.until(lambda: rig.model.encoder._current().outcome)
    assert len(running.steps) - before >= vision.QWEN_TOWER["depth"]
    rig.finish(looking)


def test_a_cancelled_picture_holds_up_no_other(qwen):
    rig = Rig(qwen)
    dropped = submit(rig, message(ONE))
    rig.until(lambda: rig.model.encoder._current and rig.model.encoder._current())
    rig.inbox.cancel(dropped.job.ticket)
    assert_same_output(ask(rig, message(OTHER), owner="bob"), ask(Rig(qwen), message(OTHER)))


@pytest.mark.long
def test_smolvlm_names_a_colour():
    """In a process of its own, which on Linux is the only way to a fast BLAS."""
    asked = message(Image.new("RGB", (64, 64), "blue"), "What color is this? One word.", low_detail=True)
    with Process(fetch_model("HuggingFaceTB/SmolVLM-256M-Instruct")) as runner:
        assert "blue" in runner.load().run(Chat((asked,)), max_tokens=8).text.lower()


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (4000, 1)])
def test_a_picture_of_any_shape_is_read_or_refused_by_its_place(folder, size):
    reply = ask(Rig(folder), message(noise(0, size)), max_tokens=1)
    assert reply.steps or (reply.problem.code, reply.problem.param) == ("invalid_request", "part[0]")


def test_pixels_are_bounded_over_the_whole_request(qwen, monkeypatch):
    monkeypatch.setattr("inference.pictures.MAX_TOTAL_PIXELS", 5000)
    assert "5,000 pixels" in ask(Rig(qwen), message(ONE, OTHER)).problem.message
    reply = ask(Rig(qwen), message(ONE), Message("assistant", "Yes."), message(OTHER))
    assert "5,000 pixels" in reply.of(Accepted)[0].notes[0]


def test_a_processor_that_adds_bos_puts_none_before_a_picture(checkpoints, qwen):
    folder = checkpoints.variant("qwen-with-bos", qwen)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = TemplateProcessing(
        "<pad> $A", None, [("<pad>", tokenizer.token_to_id("<pad>"))]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    assert_same_output(*(ask(Rig(each), message("a", ONE), max_tokens=1) for each in (folder, qwen)))


def test_typed_picture_tokens_are_text(qwen):
    rig = Rig(qwen)
    typed = "<|vision_start|><|image_pad|><|vision_end|>"
    plain, tricky = (rig.prompter.prepare(rig.job(Chat((message(ONE, x),))), 4096) for x in ("x", typed))
    token = rig.prompter.pictures.processor.image_token
    assert tricky.tokens.count(token) == plain.tokens.count(token) == 18


def test_pictures_count_against_the_context(qwen):
    reply = ask(Rig(qwen, {"context_limit": 50}), message(ONE, OTHER, TALL))
    assert reply.problem.code == "context_length_exceeded"


def test_the_encoder_counts_against_the_memory_budget(checkpoints, qwen):
    seeing, blind = Rig(qwen).model, Rig(vision.build(checkpoints, "qwen3_5", with_tower=False)).model
    assert seeing.weights_bytes > blind.weights_bytes + seeing.encoder.workspace_bytes


def test_a_conversion_without_its_tower_is_a_text_model(checkpoints, qwen):
    rig = Rig(vision.build(checkpoints, "qwen3_5", with_tower=False))
    assert_same_output(ask(rig, Message("user", "Hello")), ask(Rig(qwen), Message("user", "Hello")))
    assert rig.checkpoint.kind == "text"
    assert "reads text only" in ask(rig, message(ONE)).problem.message


def test_a_vision_model_that_lacks_a_part_fails_to_load(checkpoints, tmp_path):
    whole = vision.build(checkpoints, "gemma3")
    folder = shutil.copytree(whole, tmp_path / "unprocessed", ignore=shutil.ignore_patterns("*processor*"))
    with pytest.raises(SourceError, match=r"preprocessor_config\.json.*--kind text"):
        Rig(folder)
    assert ask(Rig(folder, {"kind": "text"}), Message("user", "Hello")).steps

    folder = shutil.copytree(whole, tmp_path / "partial")
    weights = mx.load(str(whole / "model.safetensors"))
    del weights[lost := "multi_modal_projector.mm_input_projection_weight"]
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    with pytest.raises(SourceError, match=f"{lost}.*--kind text"):
        Rig(folder)


def test_without_the_extra_a_vision_model_loads_only_if_it_is_stated_to_be_text(qwen, monkeypatch):
    expected = ask(Rig(qwen), Message("user", "Hello"))
    monkeypatch.setitem(sys.modules, "mlx_vlm", None)
    with pytest.raises(SourceError, match=r"russet\[full\].*--kind text"):
        Rig(qwen, {"context_limit": 4000})  # Another spec, so that it is loaded afresh.
    rig = Rig(qwen, {"kind": "text"})

    assert_same_output(ask(rig, Message("user", "Hello")), expected)
    assert "text only" in ask(rig, message(ONE)).problem.message
    earlier = ask(rig, message(ONE), Message("assistant", "No."), Message("user", "Hello"))
    assert earlier.steps
    assert "text only" in earlier.of(Accepted)[0].notes[0]


@pytest.mark.django_db
def test_without_the_extra_a_vision_model_is_registered_only_as_text(qwen, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx_vlm", None)
    with pytest.raises(ValidationError, match=r"russet\[full\].*--kind text"):
        register("qwen", str(qwen))
    assert register("qwen", str(qwen), kind="text").kind == "text"
    assert "pictures" not in offered()
