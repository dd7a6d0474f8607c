"""`python -m inference.runner FD`: a runner's life, from Launch to the batch loop.

The main thread does all MLX work, because arrays belong to the thread that made them. One more thread reads
orders, one sends heartbeats, and a few prepare prompts. Slow imports come after the first heartbeat.
"""

import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from typing import TYPE_CHECKING

from inference.checkpoints import is_folder, named_commit
from inference.jobs import ModelSpec
from inference.kinds import SINGLE_PURPOSE_KINDS
from inference.machine import why_unsupported
from inference.pipe import DEVICE_ERROR_STATUS, Launch
from inference.runner.models.checkpoint import Checkpoint, LoadError, naming_damage, one_line
from inference.runner.models.cpu import BlasThreads, load_openblas, prefer_throughput
from inference.runner.models.device import is_device_error, is_link_error
from inference.runner.process.channel import Channel
from inference.runner.process.inbox import Inbox
from inference.runner.process.intake import Intake
from inference.runner.process.room import download_bar_within_budget, wait_for_room
from inference.runner.process.seats import Seats
from inference.runner.process.vitals import Vitals

if TYPE_CHECKING:
    from inference.runner.engine import Engine
    from inference.runner.pooling.engine import PoolingEngine
    from inference.runner.speech.engine import SpeechEngine
    from inference.runner.split.follower import Follower

logger = logging.getLogger("inference.runner")

# A thread that renders a huge prompt keeps the GIL this long whenever the batch loop lets go of it.
GIL_SWITCH_SECONDS = 0.0005
CAUSE_SECONDS = 2
IMPORTING_THRESHOLD = 100_000  # New objects between two looks for garbage. The default slows importing.


def refuse_unpinned_code(model: ModelSpec) -> None:
    if model.trust_remote_code and not (is_folder(model.source) or named_commit(model.source)):
        raise LoadError(
            f"The gateway found no commit for {model.source}, and workers run remote code only from one that "
            "it names. Add the model again as SOURCE@COMMIT, with the whole commit and --trust-remote-code."
        )


def start(
    launch: Launch, channel: Channel, inbox: Inbox, intake: Intake, vitals: Vitals
) -> tuple["Engine | PoolingEngine | SpeechEngine | Follower", BlasThreads | None]:
    if reason := why_unsupported():
        raise LoadError(reason)
    if launch.in_worker:  # Otherwise this is the gateway, which may choose the commit.
        refuse_unpinned_code(launch.model)
    openblas = load_openblas()
    if launch.member:
        from inference.runner.split.link import Link

        link = Link(launch.member, vitals)  # First, since MLX waits only briefly for the other ranks.
        from inference.runner.split.start import start_rank

        return start_rank(link, launch, openblas, channel.send, inbox, intake, vitals)

    checkpoint = Checkpoint.fetch(launch.model, download_bar_within_budget(launch, vitals))
    vitals.update(kind=checkpoint.kind, source=launch.model.source, revision=checkpoint.revision)
    blas = BlasThreads(openblas, checkpoint.weights_bytes(widened=True)) if openblas else None
    if checkpoint.kind in SINGLE_PURPOSE_KINDS:
        if checkpoint.kind == "speech":
            from inference.runner.speech.start import start_speech

            return start_speech(checkpoint, launch, channel.send, inbox, intake, vitals), blas
        from inference.runner.pooling.start import start_pooling

        return start_pooling(checkpoint, launch, channel.send, inbox, intake, vitals), blas

    from inference.runner.process.opening import announce, open_intake

    encoder = open_intake(checkpoint, intake, vitals)

    from inference.runner.engine import Engine
    from inference.runner.executor.drafts.source import DraftSource
    from inference.runner.executor.executor import Executor
    from inference.runner.executor.model import Model
    from inference.runner.models.head import carried_bytes
    from inference.runner.models.weights import plan_weights, wire_memory
    from inference.runner.prefixes.disk import DiskTier
    from inference.runner.vision.network import load_with_encoder

    gc.freeze()  # The imports, so that the next collection is quick.
    weights = plan_weights(checkpoint, launch.memory_budget)
    draft = DraftSource.open(checkpoint, vitals.download_bar()) if launch.settings.speculate else None
    workspace = encoder.workspace_bytes if encoder else 0
    needed = weights.bytes - carried_bytes(checkpoint.folder, widened=weights.widened) + workspace

    def make_room(draft_bytes: int) -> None:
        wait_for_room(needed + draft_bytes, launch, inbox, vitals)

    if not (draft and draft.reserve(make_room, weights, launch.memory_budget - needed)):
        draft = None
        make_room(0)
    vitals.update(state="loading")
    wire_memory(launch.settings.wired_share, launch.memory_budget)
    with naming_damage(checkpoint.folder, checkpoint.adapter):
        network = load_with_encoder(checkpoint, encoder, weights, launch.memory_budget)
    model = Model(network, launch.model.kv_bits, encoder)
    if draft:
        draft.add_to(model, weights, launch.memory_budget)
    checkpoints = [checkpoint, *([draft.checkpoint] if draft and model.draft else [])]
    del draft  # One that failed to load must not keep its weights.
    disk = DiskTier.open(launch.settings, checkpoints, model.blank, inbox.ended_caches)
    engine = Engine(Executor(model, launch.settings, disk), launch.settings, inbox, vitals, channel.send)
    announce(model.weights_bytes, vitals)
    return engine, blas


def main() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)  # The host drains first, then closes the socket.
    prefer_throughput()
    # MLX's CUDA build raises once it has seen some hundred shapes of pass, and drafts and chunks make many.
    os.environ.setdefault("MLX_ENABLE_CACHE_THRASHING_CHECK", "0")
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    usual_thresholds = gc.get_threshold()
    gc.set_threshold(IMPORTING_THRESHOLD)
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    launch, _ = channel.receive()
    assert isinstance(launch, Launch)
    inbox = Inbox()
    intake = Intake(inbox, channel.send)
    vitals = Vitals(launch.model.name, inbox, channel.send)
    seats = Seats(intake, inbox, vitals)
    threading.excepthook = lambda crash: die(crash.exc_value)
    threading.Thread(target=vitals.beat, name="heartbeat", daemon=True).start()
    threading.Thread(target=intake.listen, args=[channel, seats.obey], name="orders", daemon=True).start()
    try:
        engine, blas = start(launch, channel, inbox, intake, vitals)
    except BaseException as error:
        await_cause(error)
        logger.debug("Cannot load %s", launch.model.name, exc_info=True)
        vitals.update(state="failed", error=one_line(error))
        os._exit(1)
    gc.set_threshold(*usual_thresholds)
    try:
        while not inbox.is_stopped:
            if blas:
                blas.tune()
            engine.turn()
        engine.close()
    except BaseException as error:
        die(error)
    os._exit(0)


def await_cause(error: BaseException | None) -> None:
    """A lost link is nearly always another rank's end. This host then hears why, and hangs up meanwhile."""
    if is_link_error(error):
        time.sleep(CAUSE_SECONDS)


def die(error: BaseException | None) -> None:
    """Nothing can be trusted after an error that belongs to no one job. The host replays them all."""
    await_cause(error)
    logger.critical("The runner cannot go on", exc_info=error)
    os._exit(DEVICE_ERROR_STATUS if is_device_error(error) else 1)


if __name__ == "__main__":
    main()
