"""A gateway's alerting chores. They have a database thread of their own, so no request waits behind them."""

import asyncio
import logging
import time
from collections import Counter
from functools import partial

from hosting.alerts import conditions, ledger, outbox
from hosting.alerts.budgets import budgets
from hosting.alerts.conditions import Condition, Kind
from hosting.alerts.receivers import Receiver, receivers
from hosting.core.database import DatabaseThreads
from hosting.core.environment import gateway_settings
from hosting.core.errors import DATABASE_AWAY
from hosting.gateway.service import gateway
from hosting.gateway.upkeep import repeat

logger = logging.getLogger(__name__)

LOOKS_PER_WAIT = 4  # In RUSSET_ALERT_SECONDS, so that a slow look clears nothing.
LONGEST_PAUSE_SECONDS = 15
OUTBOX_SECONDS = 1

alert_thread = DatabaseThreads("alerts", 1)


class Watch:
    """Absence proves nothing to a gateway that has just started, or just got its database or Redis back."""

    def __init__(self) -> None:
        self.open_kinds: Counter[str] = Counter()  # As last read, for metrics.
        self._steady_since = self._troubled_since = time.monotonic()

    async def run(self) -> None:
        self._steady_since = self._troubled_since = time.monotonic()
        pause = min(gateway_settings.alert_seconds / LOOKS_PER_WAIT, LONGEST_PAUSE_SECONDS)
        senders = (repeat(partial(_deliver, receiver), OUTBOX_SECONDS) for receiver in receivers())
        await asyncio.gather(repeat(partial(alert_thread.run, self.look), pause), *senders)

    def look(self) -> None:
        try:
            self._look()
        except DATABASE_AWAY:
            self._steady_since = time.monotonic()
            raise

    def _look(self) -> None:
        now, trouble, live = time.monotonic(), gateway.trouble(), gateway.live_hosts()
        long_ago = now - gateway_settings.alert_seconds
        if trouble:
            self._steady_since = now
        else:
            self._troubled_since = now
        found = [
            *conditions.workers_down(live, can_judge=self._steady_since < long_ago),
            *conditions.failed_loads(live or ()),
            *conditions.model_problems(can_judge=self._steady_since < long_ago),
            *conditions.crashes(live or ()),
            *conditions.full_disks(gateway.machine, live or ()),
            *conditions.failure_rates(),
            *budgets(),
        ]
        if trouble:
            title = "A gateway cannot use Redis"
            detail = "Its requests get a 503. `russet doctor` says why."
            found.append(Condition(Kind.REDIS_AWAY, "", title, detail, self._troubled_since < long_ago))
        ledger.confirm(found)
        if self._steady_since < long_ago:
            ledger.clear_unconfirmed()
        self.open_kinds = Counter(ledger.open_alerts().values_list("kind", flat=True))


async def _deliver(receiver: Receiver) -> None:
    while notice := await alert_thread.run(outbox.claim, receiver):
        if error := await receiver.send(notice):
            logger.warning("The alert receiver %s failed: %r", receiver.name, error)
        await alert_thread.run_with_retries(outbox.settle, notice, error)


watch = Watch()
