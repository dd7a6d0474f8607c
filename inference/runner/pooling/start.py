"""Takes an embedding model or reranker from its files to its loop."""

import gc
from functools import partial

from inference.events import Accepted
from inference.jobs import Job
from inference.pipe import Launch
from inference.runner.models.checkpoint import Checkpoint, naming_damage
from inference.runner.models.weights import plan_weights, wire_memory
from inference.runner.pooling.config import PoolingConfig
from inference.runner.pooling.engine import PoolingEngine
from inference.runner.pooling.tokenizer import PoolingTokenizer
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox
from inference.runner.process.intake import Checked, Intake
from inference.runner.process.room import wait_for_room
from inference.runner.process.vitals import Vitals


def start_pooling(
    checkpoint: Checkpoint, launch: Launch, send: Send, inbox: Inbox, intake: Intake, vitals: Vitals
) -> PoolingEngine:
    with naming_damage(checkpoint.folder):
        pooling = PoolingConfig.read(checkpoint)
        tokenizer = PoolingTokenizer(checkpoint, pooling)
    intake.open_with(checkpoint, partial(_check, checkpoint, tokenizer))
    vitals.update(context_length=pooling.max_length)

    from inference.runner.pooling.model import PoolingModel  # It needs the extra.

    weights = plan_weights(checkpoint, launch.memory_budget)
    dense_bytes = sum(path.stat().st_size for path in checkpoint.folder.glob("*_Dense/model.safetensors"))
    wait_for_room(weights.bytes + dense_bytes, launch, inbox, vitals)
    vitals.update(state="loading")
    wire_memory(launch.settings.wired_share, launch.memory_budget)
    with naming_damage(checkpoint.folder):
        model = PoolingModel(checkpoint, pooling, tokenizer.verdicts, weights, launch.memory_budget)
    gc.freeze()
    vitals.update(state="ready", weights_bytes=model.weights_bytes)
    return PoolingEngine(model, pooling.max_length, inbox, vitals, send)


def _check(checkpoint: Checkpoint, tokenizer: PoolingTokenizer, job: Job) -> Checked:
    request, tokens = tokenizer.read(job)
    accepted = Accepted(job.ticket, tokens, checkpoint.revision, "")
    return [accepted], request if request.rows else None
