"""What other apps may listen for. A receiver that fails is logged, and costs nothing but its own work."""

import logging
from typing import Any

from django.db import DatabaseError, transaction
from django.dispatch import Signal

logger = logging.getLogger(__name__)

# Sent once for each record, in batches, inside the transaction that closes them.
# Arguments: `requests`, a list of Request, and `failures`, a list of ParserFailure.
requests_closed = Signal()

# Sent inside the transaction that saves refusals. Argument: `counts`, how many there were by minute and code.
requests_refused = Signal()

# Sent every few minutes, on a thread, for apps to delete what has outlived its retention.
expiry_due = Signal()


def announce(signal: Signal, sender: type, **arguments: Any) -> None:
    """Send a signal inside a transaction, which must survive whatever the receivers do.

    A receiver that writes should be atomic itself, or on PostgreSQL its failure undoes the others' work.
    """
    try:
        with transaction.atomic():
            signal.send_robust(sender, **arguments)
    except DatabaseError:
        if transaction.get_rollback():  # The database has dropped the whole transaction.
            raise
        logger.exception("The work of a signal's receivers was undone.")
