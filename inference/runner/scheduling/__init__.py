"""Who runs, and what it costs."""
