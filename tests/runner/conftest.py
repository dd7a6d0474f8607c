import pytest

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
