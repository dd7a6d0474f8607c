"""What the prefix cache gives up comes back from disk, to its own scope alone, or is a miss."""

import os
import shutil
import threading

import mlx.core as mx
import pytest
from safetensors import safe_open

from inference.jobs import RawPrompt
from inference.runner.prefixes import tensor_file
from tests.runner.rigs import Rig, assert_same_output, raw
from tests.support import tiny

OPTIONS = {"max_tokens": 3, "top_logprobs": 0}
PROMPT = raw(300)


@pytest.fixture
def start(checkpoints, tmp_path):
    """Starts a runner on the test's data folder."""
    plain = tiny.build(checkpoints, "attention")
    return lambda folder=plain, spec=None, **settings: Rig(folder, spec, home=str(tmp_path), **settings)


@pytest.fixture
def files(tmp_path):
    return lambda: sorted(tmp_path.glob("kv-cache/*/*"))


def ask(rig, prompt=PROMPT, **fields):
    return rig.run(prompt, sampling=rig.endless, **OPTIONS, **fields)


def ask_and_stop(rig, prompt=PROMPT, **fields):
    reply = ask(rig, prompt, **fields)
    rig.engine.close()
    return reply


def test_a_conversation_goes_on_after_a_restart(start, any_architecture, monkeypatch):
    monkeypatch.setattr("inference.runner.prefixes.tree.SEGMENT", 128)
    first = ask_and_stop(start(any_architecture))
    second = ask(start(any_architecture), RawPrompt((*PROMPT.prompt, *first.tokens, 5, 6, 7)))
    assert second.cached_tokens >= 302
    assert_same_output(second, Rig(any_architecture, prefix_cache_gb=0).run(second.job))


@pytest.mark.parametrize(("kind", "bits"), [("attention", 4), ("hybrid", 8), ("latent", 8)])
def test_quantized_kv_is_kept_in_both_tiers_and_apart_from_other_widths(start, checkpoints, kind, bits):
    folder = tiny.build(checkpoints, kind, head_dim=32)
    rig = start(folder, {"kv_bits": bits})
    cold, from_memory = ask(rig), ask_and_stop(rig)
    for reply in (from_memory, ask(start(folder, {"kv_bits": bits}))):
        assert reply.cached_tokens == 299
        assert_same_output(reply, cold)
    assert [ask(start(folder, {"kv_bits": other})).cached_tokens for other in (None, 12 - bits)] == [0, 0]


def test_a_prompt_that_diverges_gets_the_part_that_it_shares(start):
    ask_and_stop(start())
    rig = start()
    reply = ask(rig, RawPrompt(raw(200).prompt + raw(90, start=100).prompt))
    assert reply.cached_tokens == 200
    assert_same_output(reply, Rig(rig.checkpoint.folder, prefix_cache_gb=0).run(reply.job))


def test_files_are_written_on_eviction_and_off_the_mlx_thread(start, files, monkeypatch):
    threads = set()
    for name in ("encode", "read"):

        def noting_thread(*arguments, real=getattr(tensor_file, name)):  # noqa: B008
            threads.add(threading.current_thread().name.partition("_")[0])
            return real(*arguments)

        monkeypatch.setattr(tensor_file, name, noting_thread)
    rig = start()
    ask(rig)
    rig.settle()
    assert not files()
    rig.allow(0)
    rig.settle()
    assert (len(files()), rig.vitals.load.cache_bytes) == (1, 0)
    rig.allow(2**30)
    assert ask(rig).cached_tokens == 299
    assert threads == {"cache-writer", "cache-reader"}


def test_a_context_larger_than_the_cap_is_served_from_disk(start):
    rig = start(prefix_cache_gb=1e-5)
    assert [ask(rig).cached_tokens for _ in range(3)] == [0, 299, 299]


def test_a_reply_that_is_cut_by_a_stop_is_saved(start):
    rig = start()
    reply = rig.submit(PROMPT, sampling=rig.endless)
    rig.until(lambda: len(reply.steps) > 5)
    rig.engine.close()
    assert ask(start(), RawPrompt((*PROMPT.prompt, *reply.tokens))).cached_tokens >= 304


def test_files_are_private_safetensors(start, files):
    ask_and_stop(start())
    (path,) = files()
    assert [each.stat().st_mode & 0o777 for each in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]
    with safe_open(path, "numpy") as file:
        assert file.get_tensor("0.keys.0").shape[-2] >= 302


@pytest.mark.parametrize("stranger", [{"owner": "bob"}, {"subject": "x"}, {"cache_salt": "elsewhere"}])
def test_another_scope_misses_even_with_the_files_in_its_own_folder(start, files, stranger):
    ask_and_stop(start())
    (anns,) = files()
    assert ask_and_stop(start(), **stranger).cached_tokens == 0
    (theirs,) = set(files()) - {anns}
    shutil.copy(anns, theirs)
    shutil.copy(anns, theirs.parent)
    assert ask(start(), **stranger).cached_tokens == 0


def test_weights_that_were_replaced_in_place_miss(start, rig, tmp_path):
    folder = shutil.copytree(rig.checkpoint.folder, tmp_path / "model")
    ask_and_stop(start(folder))
    assert ask(start(folder)).cached_tokens
    os.utime(folder / "model.safetensors")
    assert not ask(start(folder)).cached_tokens


DAMAGE = {
    "empty": lambda data: b"",
    "torn": lambda data: data[: len(data) // 2],
    "a flipped bit": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "another type": lambda data: data.replace(b'"F32"', b'"U32"'),
    "not safetensors": lambda data: b"\xff" * len(data),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_costs_only_what_follows_it_and_is_replaced(start, files, monkeypatch, damage):
    monkeypatch.setattr("inference.runner.prefixes.tree.SEGMENT", 128)
    cold = ask_and_stop(start())
    path = files()[1]
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    reply = ask_and_stop(start())
    assert reply.cached_tokens == 128
    assert_same_output(reply, cold)
    assert ask(start()).cached_tokens == 299


def test_a_folder_that_cannot_be_used_fails_no_request(start, tmp_path, caplog):
    (tmp_path / "kv-cache").write_text("a file")
    assert [ask_and_stop(start()).cached_tokens for _ in range(2)] == [0, 0]
    assert "The disk cache" in caplog.text


@pytest.mark.parametrize("setting", ["disk_cache_gb", "prefix_cache_gb"])
def test_zero_writes_nothing(start, files, setting):
    ask_and_stop(start(**{setting: 0}))
    assert not files()


@pytest.mark.parametrize("dtype", tensor_file.DTYPES.values(), ids=tensor_file.DTYPES)
def test_every_type_comes_back_as_it_was(tmp_path, dtype):
    arrays = {"some": mx.arange(6).reshape(1, 2, 3).astype(dtype), "none": mx.zeros((1, 0), dtype)}
    mx.eval(arrays)
    (tmp_path / "file").write_bytes(b"".join(tensor_file.encode("note", arrays)))
    with (tmp_path / "file").open("rb") as file:
        _, read = tensor_file.read(file)
    for name, array in arrays.items():
        assert read[name].array().dtype == dtype
        assert mx.array_equal(read[name].array(), array)
