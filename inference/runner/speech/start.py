"""Takes a speech model from its files to its loop."""

import gc
from functools import partial

from inference.events import Accepted
from inference.jobs import Job
from inference.pipe import Launch
from inference.runner import sandbox
from inference.runner.models.checkpoint import Checkpoint, LoadError, naming_damage
from inference.runner.models.weights import plan_weights, wire_memory
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox
from inference.runner.process.intake import Checked, Intake
from inference.runner.process.room import wait_for_room
from inference.runner.process.vitals import Vitals
from inference.runner.speech.engine import WINDOWS_AT_ONCE, SpeechEngine
from inference.runner.speech.model import SpeechModel, dimensions_of, window_bytes
from inference.runner.speech.request import SpeechRequest
from inference.runner.speech.tokens import SpeechTokens


def start_speech(
    checkpoint: Checkpoint, launch: Launch, send: Send, inbox: Inbox, intake: Intake, vitals: Vitals
) -> SpeechEngine:
    if launch.model.adapter:
        raise LoadError("A speech model takes no adapter. Merge it into the weights, and remove --adapter.")
    with naming_damage(checkpoint.folder):
        sizes = dimensions_of(checkpoint)
        tokens = SpeechTokens(checkpoint.folder, sizes.n_vocab)
    intake.open_with(checkpoint, partial(_check, checkpoint, tokens, inbox))
    vitals.update(context_length=checkpoint.context_length)

    weights = plan_weights(checkpoint, launch.memory_budget)
    # Every window needs the same, so that is held with the weights, and no job ever waits for memory.
    workspace = WINDOWS_AT_ONCE * window_bytes(sizes, weights)
    wait_for_room(weights.bytes + workspace, launch, inbox, vitals)
    vitals.update(state="loading")
    wire_memory(launch.settings.wired_share, launch.memory_budget)
    with naming_damage(checkpoint.folder):
        model = SpeechModel(checkpoint, tokens, weights, launch.memory_budget)
    gc.freeze()
    vitals.update(state="ready", weights_bytes=model.weights_bytes + workspace)
    return SpeechEngine(model, inbox, vitals, send)


def _check(checkpoint: Checkpoint, tokens: SpeechTokens, inbox: Inbox, job: Job) -> Checked:
    with sandbox.for_job(lambda: inbox.unchecked(job.ticket)):
        request = SpeechRequest.read(job, tokens)
    accepted = Accepted(job.ticket, request.prompt_tokens, checkpoint.revision, "", notes=request.notes)
    return [accepted], None if any(choice.finished for choice in job.delivered) else request
