"""What a runner does about Metal. Its errors are raised here in its place, in its own words."""

import mlx.core as mx
import pytest

from inference.events import Done, Failed
from inference.runner.models.weights import wire_memory
from tests.runner.rigs import raw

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
