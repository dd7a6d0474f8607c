"""What the prefix cache gives up comes back from disk, to its own scope alone, or is a miss."""

import io
import os
import shutil
import threading

import mlx.core as mx
import msgspec
import numpy as np
import pytest

from inference.jobs import PrefixScope, RawPrompt
from inference.runner.prefixes.sealing import Note, Sealer
from tests.runner.rigs import Rig, assert_same_output, raw, scope_of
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
    for name in ("seal", "read"):

        def noting_thread(*arguments, real=getattr(Sealer, name)):  # noqa: B008
            threads.add(threading.current_thread().name.partition("_")[0])
            return real(*arguments)

        monkeypatch.setattr(Sealer, name, noting_thread)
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


def test_files_are_private_and_show_neither_tokens_nor_kv_nor_the_key(start, files, monkeypatch):
    sealed, seal = [], Sealer.seal
    monkeypatch.setattr(Sealer, "seal", lambda *arguments: sealed.append(arguments) or seal(*arguments))
    reply = ask_and_stop(start())
    ((*_, note, arrays),), (path,) = sealed, files()
    assert [each.stat().st_mode & 0o777 for each in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]
    assert note.tokens[:300] == list(PROMPT.prompt)
    secrets = [
        msgspec.msgpack.encode(note.tokens)[9:40],
        *(np.array(x).tobytes()[:32] for x in arrays.values()),
    ]
    assert not any(each in path.read_bytes() for each in (*secrets, reply.job.prefix_scope.key))
    assert "key" not in repr(reply.job.prefix_scope)


def test_a_job_that_brings_no_key_leaves_nothing_on_disk(start, files):
    rig = start()
    ask(rig, prefix_scope=None)
    assert ask_and_stop(rig, prefix_scope=None).cached_tokens == 299
    assert not files()


def test_a_cache_that_ends_leaves_both_tiers_and_what_still_runs_adds_nothing(start, files):
    for owner in ("ann", "bob"):
        ask_and_stop(start(), owner=owner)
    rig, anns = start(), scope_of("ann").holder
    assert ask(rig).cached_tokens == 299
    running = rig.submit(raw(400, start=1), sampling=rig.endless, max_tokens=20)
    rig.until(lambda: running.steps)
    rig.intake.end_caches(frozenset([anns]))
    rig.finish(running)
    rig.settle()
    assert (len(running.tokens), rig.vitals.load.cache_bytes) == (20, 0)
    assert ask(rig, running.job.input).cached_tokens == 0
    rig.engine.close()
    assert {path.parent.name[:16] for path in files()} == {scope_of("bob").holder}


def test_a_runner_that_is_stopping_writes_nothing_for_a_cache_that_has_just_ended(start, monkeypatch):
    rig, written = start(), []
    ask(rig)
    monkeypatch.setattr("inference.cache_folder.CacheFolder.write", lambda *each: written.append(each))
    rig.intake.end_caches(frozenset([scope_of("ann").holder]))
    rig.engine.close()
    assert not written


@pytest.mark.parametrize(
    "stranger", [{"owner": "bob"}, {"subject": "x"}, {"prefix_scope": scope_of("a namesake")}]
)
def test_another_scope_misses_even_with_the_files_in_its_own_folder(start, files, stranger):
    ask_and_stop(start())
    (anns,) = files()
    assert ask_and_stop(start(), **stranger).cached_tokens == 0
    (theirs,) = set(files()) - {anns}
    shutil.copy(anns, theirs)
    shutil.copy(anns, theirs.parent)
    assert ask(start(), **stranger).cached_tokens == 0


def test_a_copy_of_the_weights_hits_and_weights_edited_in_place_miss(start, rig, tmp_path):
    folder = shutil.copytree(rig.checkpoint.folder, tmp_path / "model")
    ask_and_stop(start(folder))
    folder.rename(tmp_path / "original")
    shutil.copytree(rig.checkpoint.folder, folder, copy_function=shutil.copy)  # As another Mac would have it.
    assert ask(start(folder)).cached_tokens == 299
    weights = folder / "model.safetensors"
    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not ask(start(folder)).cached_tokens


DAMAGE = {
    "empty": lambda data: b"",
    "torn": lambda data: data[: len(data) // 2],
    "a flipped bit": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "another token": lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:],
    "rubbish": lambda data: b"\xff" * len(data),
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


@pytest.mark.parametrize("dtype", [mx.bool_, mx.uint8, mx.uint32, mx.int64, mx.float16, mx.bfloat16], ids=str)
def test_pieces_of_every_type_come_back_one_after_another_from_a_stream(dtype):
    arrays = {"some": mx.arange(6).reshape(1, 2, 3), "none": mx.zeros((1, 0)), "scalar": mx.array(1)}
    mx.eval(arrays := {name: array.astype(dtype) for name, array in arrays.items()})
    sealer = Sealer(scope_of("ann"), "model")
    pieces = [sealer.seal(name, Note([1, -(2**62)]), arrays) for name in "ab"]
    stream = io.BytesIO(b"".join(chunk for piece in pieces for chunk in piece.chunks))
    for name in "ab":
        note, read = sealer.read(name, stream)
        assert note.tokens == [1, -(2**62)]
        assert {raw.array().dtype for raw in read.values()} == {dtype}
        assert all(mx.array_equal(read[key].array(), array) for key, array in arrays.items())
    assert stream.tell() == sum(piece.size for piece in pieces)


@pytest.mark.parametrize("other", [(b"bad", "model", "a"), (b"key", "other", "a"), (b"key", "model", "b")])
def test_a_piece_opens_only_with_its_key_model_and_name(other):
    sealed = b"".join(Sealer(PrefixScope("h", b"key"), "model").seal("a", Note([1]), {}).chunks)
    key, model, name = other
    with pytest.raises(ValueError, match="another prompt, model or user"):
        Sealer(PrefixScope("h", key), model).read_note(name, io.BytesIO(sealed))
