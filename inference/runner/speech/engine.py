"""The loop of a speech model: take the updates, and give each window that is under way one more pass.

- Clips, which fit in one window, and longer recordings queue apart. Each queue has one window under way, and
  the two alternate pass by pass. So a clip never waits for a meeting, nor can clips starve one.
- Within a queue, owners take turns window by window. Of one scope's jobs, the least advanced goes first.
- Flex jobs get only the windows that nobody else wants, and lose the one under way when another job comes.
- Files are decoded on other threads, and a job whose samples are not ready is passed over.
"""

import time
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from inference.events import Done, Event, Started
from inference.pipe import Report
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox
from inference.runner.process.intake import failure
from inference.runner.process.vitals import Load, Vitals
from inference.runner.scheduling.fairness import FairQueue
from inference.runner.speech.model import SpeechModel
from inference.runner.speech.request import SpeechRequest

WINDOWS_AT_ONCE = 2
DECODING_THREADS = 4
DECODING_PATIENCE_SECONDS = 0.02  # After this long, the loop looks for news again.

Queue = FairQueue[SpeechRequest]
Passes = Generator[None, None, list[Event]]


class SpeechEngine:
    def __init__(self, model: SpeechModel, inbox: Inbox, vitals: Vitals, send: Send) -> None:
        self._model = model
        self._inbox = inbox
        self._vitals = vitals
        self._send = send
        self._clips, self._recordings, self._flex = Queue(), Queue(), Queue()
        self._jobs: dict[str, SpeechRequest] = {}  # Unfinished, by ticket.
        self._running: dict[Queue, tuple[SpeechRequest, Passes]] = {}
        self._decoders = ThreadPoolExecutor(DECODING_THREADS, "audio")

    def turn(self) -> None:
        if not self._jobs or self._inbox.has_news:
            self._update()
        standard = [queue for queue in (self._clips, self._recordings) if queue]
        if standard:
            self._running.pop(self._flex, None)
        for queue in standard or [self._flex]:
            if queue not in self._running:
                self._begin_window(queue)
        self._report()
        if not self._running:
            decoding = [
                each.samples for each in self._jobs.values() if each.samples and not each.samples.done()
            ]
            wait(decoding, DECODING_PATIENCE_SECONDS, FIRST_COMPLETED)
        for request, passes in list(self._running.values()):
            self._advance(request, passes)
        self._report()

    def close(self) -> None:
        """It has nothing to save."""

    def _update(self) -> None:
        updates = self._inbox.take()
        for ticket in updates.cancelled:
            self._drop(ticket)
        for request in updates.requests:
            self._jobs[request.ticket] = request
            self._queue(request).add(request)
            request.samples = self._decoders.submit(request.decode_samples)
        self._vitals.report_memory(updates.allowance.bytes, 0)  # All that it needs came with its weights.

    def _begin_window(self, queue: Queue) -> None:
        for line in queue.lines():
            if ready := [each for each in line if each.samples and each.samples.done()]:
                request = min(ready, key=lambda each: each.windows)
                queue.serve(request, 1)  # The encoder's work is the same however little a window holds.
                self._running[queue] = request, self._window(request)
                return

    def _window(self, request: SpeechRequest) -> Passes:
        assert request.samples
        samples = request.samples.result()
        if not request.started:
            request.started = True
            self._send(Report([Started(request.ticket, 0)]))
        heard = yield from self._model.hear(request, samples)
        return request.take(heard, len(samples))

    def _advance(self, request: SpeechRequest, passes: Passes) -> None:
        self._vitals.step_began = time.monotonic()
        try:
            next(passes)
        except StopIteration as finished:
            del self._running[self._queue(request)]
            self._send(Report(finished.value))
            if isinstance(finished.value[-1], Done):
                self._drop(request.ticket)
            else:
                request.samples = self._decoders.submit(request.decode_samples)
        except BaseException as error:
            self._send(Report([failure(request.ticket, error)]))
            self._drop(request.ticket)
        finally:
            self._vitals.step_began = None

    def _drop(self, ticket: str) -> None:
        if request := self._jobs.pop(ticket, None):
            queue = self._queue(request)
            queue.remove(request, waiting=True)
            if queue in self._running and self._running[queue][0] is request:
                del self._running[queue]

    def _queue(self, request: SpeechRequest) -> Queue:
        return self._flex if request.job.flex else self._clips if request.is_clip else self._recordings

    def _report(self) -> None:
        self._vitals.load = Load(len(self._running), len(self._jobs) - len(self._running))
