"""Opens the further registrations that a host seats in this runner, while its replies keep moving.

A seat has its own context limit, template and revision, and may have an adapter. Its files are fetched and
checked on a thread of its own. Only the adapter's weights are left for the batch loop (adapter_loader.py).
Whatever goes wrong is that seat's failure alone.
"""

import logging
import threading
from functools import partial

from inference.bases import CHANGES_WEIGHTS
from inference.checkpoints import changes_weights
from inference.kinds import SINGLE_PURPOSE_KINDS
from inference.pipe import Join, Leave
from inference.runner.models.checkpoint import naming_damage, one_line
from inference.runner.models.lora.config import UnshareableError
from inference.runner.process.inbox import Inbox
from inference.runner.process.intake import Intake
from inference.runner.process.vitals import Vitals

logger = logging.getLogger(__name__)


class Seats:
    def __init__(self, intake: Intake, inbox: Inbox, vitals: Vitals) -> None:
        self._intake = intake
        self._inbox = inbox
        self._vitals = vitals
        self._joined: dict[int, Join] = {}
        self._lock = threading.Lock()  # A seat that has left while it was being opened must stay gone.

    def obey(self, order: Join | Leave) -> None:
        with self._lock:
            if isinstance(order, Join):
                self._joined[order.seat] = order
                self._vitals.add_seat(order.seat, order.model.name)
                threading.Thread(target=self._open, args=[order], name="seat", daemon=True).start()
            else:
                self._intake.close_seat(self._joined.pop(order.seat).model)
                self._inbox.set_adapter(order.seat, None)
                self._vitals.remove_seat(order.seat)

    def _open(self, order: Join) -> None:
        update, base = partial(self._vitals.update_seat, order.seat), self._intake.base()
        try:
            if base.kind in SINGLE_PURPOSE_KINDS:
                raise UnshareableError("Its kind of model shares no runner.")
            checkpoint = base.for_registration(order.model, self._vitals.download_bar(order.seat))
            if checkpoint.adapter and changes_weights(checkpoint.adapter):
                raise UnshareableError(CHANGES_WEIGHTS)
            with naming_damage(checkpoint.folder):
                prompter = self._intake.prompter_for(checkpoint)
        except BaseException as error:
            fail_seat(self._vitals, order.seat, error)
            return
        with self._lock:
            if order.seat in self._joined:
                self._intake.open_seat(checkpoint, prompter)
                update(
                    state="loading" if checkpoint.adapter else "ready",
                    revision=checkpoint.revision,
                    tool_format=prompter.tool_format,
                    tool_warning=prompter.tool_warning,
                    context_length=checkpoint.context_length,
                    reasons=prompter.reasons,
                )
                self._inbox.set_adapter(order.seat, checkpoint if checkpoint.adapter else None)


def fail_seat(vitals: Vitals, seat: int, error: BaseException) -> None:
    logger.debug("Cannot open a seat", exc_info=error)
    is_unshareable = isinstance(error, UnshareableError)
    reason = str(error) if is_unshareable else one_line(error)
    vitals.update_seat(seat, is_unshareable=is_unshareable, state="failed", error=reason)
