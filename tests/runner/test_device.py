"""What a runner does about Metal. Its errors are raised here in its place, in its own words."""

import mlx.core as mx
import pytest

from inference.events import Done, Failed
from inference.runner.models.weights import wire_memory
from tests.host.client import hosting, spec
from tests.runner.rigs import raw
from tests.support import tiny

GIB = 2**30


def break_model(rig, monkeypatch, error):
    def call(*_, **__):
        raise error

    monkeypatch.setattr(type(rig.model.network), "__call__", call)


@pytest.mark.parametrize(
    "message",
    [
        "[METAL] Command buffer execution failed: Insufficient Memory",
        "[metal::malloc] Resource limit (499000) exceeded.",
        "[malloc] Unable to allocate 4096 bytes.",
    ],
)
def test_a_device_error_in_prefill_ends_the_loop_and_fails_no_job(rig, monkeypatch, message):
    reply = rig.submit(raw(100), max_tokens=1)
    break_model(rig, monkeypatch, RuntimeError(message))
    with pytest.raises(RuntimeError) as raised:
        rig.finish(reply)
    assert (str(raised.value), reply.ended) == (message, False)


def test_another_error_in_prefill_fails_only_its_job(rig, monkeypatch):
    with monkeypatch.context() as patch:
        break_model(rig, patch, RuntimeError("The prompt says [METAL]"))
        assert rig.run(raw(100), max_tokens=1).of(Failed)
    assert rig.run(raw(100), max_tokens=1).of(Done)


def test_so_does_one_in_a_later_chunk_while_the_one_before_is_in_flight(rig, monkeypatch):
    reply = rig.submit(raw(3000), max_tokens=1)
    rig.advance()
    break_model(rig, monkeypatch, ValueError())
    assert rig.finish(reply)[0].of(Failed)


@pytest.mark.parametrize(
    ("working_set", "share", "budget", "wired"),
    [(48, 0.75, 42, [36]), (48, 0.75, 10, [10]), (48, 1, 100, [48]), (48, 0, 42, []), (None, 0.75, 42, [])],
)
def test_wired_memory(monkeypatch, working_set, share, budget, wired):
    limits = []
    info = {"max_recommended_working_set_size": working_set * GIB} if working_set else {}
    monkeypatch.setattr(mx, "device_info", lambda: info)
    monkeypatch.setattr(mx, "set_wired_limit", limits.append)
    wire_memory(share, budget * GIB)
    assert limits == [each * GIB for each in wired]


FAILS_ONCE = """
from pathlib import Path
from mlx_lm.models import llama
from mlx_lm.models.llama import ModelArgs

class Model(llama.Model):
    def __call__(self, inputs, *args, **options):
        if (fuse := Path(__file__).with_name("fuse")).exists():
            fuse.unlink()
            raise RuntimeError("[METAL] Command buffer execution failed: Caused GPU Timeout Error")
        return super().__call__(inputs, *args, **options)
"""


async def test_the_host_replaces_a_runner_whose_device_failed(checkpoints):
    folder = checkpoints.variant("fails-once", tiny.build(checkpoints, "attention"), model_file="own.py")
    (folder / "own.py").write_text(FAILS_ONCE)
    model = spec(folder, trust_remote_code=True)
    async with hosting() as client:
        client.load(model)
        await client.reaches("ready")
        (folder / "fuse").touch()
        ending = await client.ending(client.submit(model))
        assert (ending.cause, "error of the GPU" in ending.reason) == ("crashed", True)
        assert isinstance(await client.ending(client.submit(model)), Done)
