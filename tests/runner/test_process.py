"""The runner as its host sees it: a child process on a socket."""

import signal
import sys

import psutil
import pytest

from inference.events import Accepted, Failed
from inference.pipe import Allowance, Cancel
from tests.runner.rigs import PLENTY, Process, resumed, say


def test_a_runners_life(checkpoints):
    with Process(checkpoints.firehose()) as runner:
        good, dropped = (runner.submit("script:prose", max_tokens=2) for _ in range(2))
        bad = runner.submit("script:prose", sampling={"logit_bias": {10**6: 1.0}})
        runner.until(
            lambda: good.events and dropped.events and bad.events and runner.heartbeats[-1].wanted_bytes
        )
        assert [type(reply.events[-1]) for reply in (good, bad)] == [Accepted, Failed]
        waiting = runner.heartbeats[-1]
        assert (waiting.status.state, waiting.status.tool_format) == ("waiting", "hermes")

        runner.send(Cancel(dropped.job.ticket))
        runner.send(Allowance(waiting.wanted_bytes - 1, PLENTY))
        runner.until(lambda: runner.heartbeats[-1].allowance)
        assert (runner.heartbeats[-1].status.state, runner.heartbeats[-1].status.waiting) == ("waiting", 1)

        runner.child.send_signal(signal.SIGTERM)
        runner.child.send_signal(signal.SIGINT)
        runner.load().finish(good)
        assert (len(good.steps), dropped.steps) == (2, [])
        states = list(dict.fromkeys(heartbeat.status.state for heartbeat in runner.heartbeats))
        assert states == ["starting", "waiting", "loading", "ready"]

        huge = [runner.submit("an orchard " * 300_000, count_only=True) for _ in range(6)]
        assert runner.run("script:prose", max_tokens=1).steps
        assert not all(reply.ended for reply in huge)

        runner.hang_up()
        assert runner.child.wait(30) == 0


def test_a_missing_folder_fails_in_one_line(tmp_path):
    with Process(tmp_path / "absent") as runner:
        assert runner.reach("failed").status.error.startswith(f"The folder {tmp_path}/absent does not exist.")
        assert runner.child.wait(30) == 1


def test_weights_beyond_the_budget_fail_with_the_numbers(checkpoints):
    with Process(checkpoints.firehose(), budget=2**19) as runner:
        error = runner.reach("failed").status.error
    assert error.startswith("The weights need 1.")
    assert "budget is 0.50 MiB" in error


@pytest.fixture(scope="module")
def smollm(checkpoints):
    with Process(checkpoints.smollm(), prefix_cache_gb=0) as runner:
        yield runner.load()


def test_a_seeded_reply_of_a_real_model_survives_a_replay(smollm):
    whole = smollm.run(say("Tell me a story."), max_tokens=20, sampling={"temperature": 0.9, "top_p": 0.95})
    rest = smollm.run(resumed(whole.job, whole.steps[:9]))
    assert len(whole.text.split()) > 8
    assert rest.tokens == whole.tokens[9:]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux needs another BLAS")
def test_openblas_is_loaded_on_linux(smollm):
    assert any("libopenblas" in each.path for each in psutil.Process(smollm.child.pid).memory_maps())
