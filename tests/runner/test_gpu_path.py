"""All that only a GPU takes, switched on together here: its pacing, its attention and its early starts."""

import json
import sys

import pytest

from inference.jobs import RawPrompt
from tests.benchmarks import standin
from tests.runner.rigs import Rig, assert_same_output, raw
from tests.runner.speculating import Oracle, speculating
from tests.support import tiny


@pytest.fixture
def take_gpu_path(monkeypatch):
    def take():
        for name, module in list(sys.modules.items()):
            if name.startswith("inference.runner.") and hasattr(module, "on_cpu"):
                monkeypatch.setattr(module, "on_cpu", lambda: False)

    return take


@pytest.mark.parametrize("kind", ["attention", "sliding", "hybrid"])
def test_it_gives_the_replies_of_the_cpus_path(checkpoints, take_gpu_path, kind):
    folder = tiny.build(checkpoints, kind)
    plain, options = Rig(folder), {"max_tokens": 30, "top_logprobs": 0, "sampling": {"temperature": 1.0}}
    expected = [plain.run(raw(length, length), **options) for length in (4, 1100, 40)]
    take_gpu_path()
    copy = checkpoints.variant(f"{kind}-on-a-gpu", folder)  # So that it is loaded again.
    rig, replies = speculating(copy, Oracle(expected, spoils=0.3)), []
    for each in expected:
        replies.append(rig.submit(each.job))
        rig.advance()
    for reply, each in zip(rig.finish(*replies), expected, strict=True):
        assert_same_output(reply, each)


def test_a_stand_in_in_4_bits_and_bfloat16_copies_and_counts_on(checkpoints, take_gpu_path, monkeypatch):
    monkeypatch.setitem(standin.LAYOUTS, "tiny", standin.LAYOUTS["tiny"] | {"vocab_size": 1024})
    take_gpu_path()
    folder = standin.build("tiny", checkpoints.root / "stand-in", bits=4)
    assert json.loads((folder / "config.json").read_text())["quantization"]["bits"] == 4
    rig = speculating(folder)
    assert rig.model.grouped.stages.is_on
    replies = [
        rig.submit(RawPrompt((*range(start, start + 30), start)), max_tokens=40) for start in (300, 500)
    ]
    for reply, start in zip(rig.finish(*replies), (300, 500), strict=True):
        assert reply.tokens == list(range(start + 1, start + 41))
        assert sum(step.drafted for step in reply.steps) > 15
