import pytest

from inference.runner.executor.executor import Executor
from tests.runner.rigs import Rig
from tests.support import tiny


@pytest.fixture
def rig(checkpoints):
    """A tiny model with plain attention, whose every token depends on all that it has read."""
    return Rig(tiny.build(checkpoints, "attention"))


@pytest.fixture(params=tiny.ARCHITECTURES)
def any_architecture(request, checkpoints):
    return tiny.build(checkpoints, request.param)


@pytest.fixture
def hermes(checkpoints):
    return Rig(checkpoints.family("hermes"))


@pytest.fixture
def passes(monkeypatch):
    """Every pass over the weights, as the number of tokens that it feeds each sequence."""
    made, step, read = [], Executor.step, Executor.read_chunk

    def noted_step(self, feeds, tokens):
        made.append([feed.count for feed in feeds.values()])
        return step(self, feeds, tokens)

    def noted_read(self, id, chunk, **options):
        made.append([len(chunk)])
        return read(self, id, chunk, **options)

    monkeypatch.setattr(Executor, "step", noted_step)
    monkeypatch.setattr(Executor, "read_chunk", noted_read)
    return made
