"""Alerts: checks find conditions, the ledger opens and clears them, and the outbox tells the receivers."""
