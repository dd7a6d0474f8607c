"""The deployments that most tests of the API share: one for each mode, started on first use."""

from contextlib import ExitStack

from tests.support import vision
from tests.support.checkpoints import CASES
from tests.support.deployment import Deployment
from tests.support.pooling import MARCO, MINILM
from tests.support.services import RedisServer

WHISPER = "openai/whisper-tiny"


class Sites:
    """Each serves every conformance family by its name, "firehose" and "smollm", which load on demand.

    Except under Daphne, it also serves "minilm" to embed, "marco" to rerank, "eyes" for pictures and
    "whisper" for speech.
    """

    def __init__(self, checkpoints, tmp_path_factory):
        self._checkpoints = checkpoints
        self._new_folder = tmp_path_factory.mktemp
        self._started = {}
        self._stack = ExitStack()

    def __call__(self, mode):
        if mode not in self._started:
            redis_url = self._stack.enter_context(RedisServer()).url if mode == "fleet" else None
            folder, daphne = self._new_folder(mode), mode == "daphne"
            deployment = Deployment(
                folder, self._models(mode), daphne=daphne, redis_url=redis_url, memory_gb=16
            )
            self._started[mode] = self._stack.enter_context(deployment).start()
        return self._started[mode]

    def close(self):
        self._started.clear()
        self._stack.close()

    def _models(self, mode):
        checkpoints = self._checkpoints
        models = {family: checkpoints.family(family) for family in CASES}
        models |= {"firehose": checkpoints.firehose(), "smollm": checkpoints.smollm()}
        if mode != "daphne":
            models |= {"minilm": MINILM, "marco": MARCO, "eyes": vision.build(checkpoints, "qwen3_5")}
            models["whisper"] = WHISPER
        return models
