from django.dispatch import Signal

# Sent once for each record, in batches, inside the transaction that closes them.
# Arguments: `requests`, a list of Request, and `failures`, a list of ParserFailure.
requests_closed = Signal()

# Sent every few minutes, on a thread, for apps to delete what has outlived its retention.
expiry_due = Signal()
