"""Real clients against a scripted checkpoint. Run with `python -m tests.clients`; see docs/clients.md."""
