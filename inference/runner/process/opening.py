"""The two moments at which a runner that writes text opens: to jobs, and then to running them."""

import gc

from inference.runner.models.checkpoint import Checkpoint, naming_damage
from inference.runner.process.intake import Intake
from inference.runner.process.vitals import Vitals
from inference.runner.prompts import Prompter
from inference.runner.vision.encoder import Encoder


def open_intake(checkpoint: Checkpoint, intake: Intake, vitals: Vitals) -> Encoder | None:
    """From here on jobs are checked, long before the weights are loaded. Returns any encoder of pictures."""
    with naming_damage(checkpoint.folder):
        prompter = Prompter(checkpoint.folder, checkpoint.spec)
    encoder = Encoder.open(checkpoint, prompter.pictures)
    intake.open(checkpoint, prompter)
    vitals.update(
        tool_format=prompter.tool_format,
        tool_warning=prompter.tool_warning,
        context_length=checkpoint.context_length,
        reasons=prompter.reasons,
        fills_gaps=prompter.fills_gaps,
    )
    return encoder


def announce(weights_bytes: int, vitals: Vitals) -> None:
    gc.collect()  # What the trials left must not be frozen.
    gc.freeze()  # A full collection would otherwise walk all of transformers between two tokens.
    vitals.update(state="ready", weights_bytes=weights_bytes)
