"""Alerts: checks find conditions, the ledger opens and clears them, and couriers tell the receivers."""
